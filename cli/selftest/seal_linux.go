package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/testbed/sealed"
)

// sealedNote is the file in which the namespaces' first process says why it could not furnish them.
const sealedNote = "not-sealed"

// next runs another stage, which gets the same flags and these.
func next(sys *syscall.SysProcAttr, flags ...string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	return sealed.Run(slices.Concat([]string{self}, os.Args[1:], flags), &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: sys})
}

// outside makes the folder, and removes it however the checks end.
func outside(o options) (int, error) {
	if _, err := chosen(o.only); err != nil {
		return 0, err
	}
	folder, err := os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "quoll-selftest-")
	if err != nil {
		return 0, fmt.Errorf("%w\nhint: set TMPDIR to a folder that you can write", err)
	}
	defer os.RemoveAll(folder)
	if folder, err = filepath.EvalSymlinks(folder); err == nil {
		err = os.Chmod(folder, 0o711) // Under root, the hypervisor's jail runs the probe as nobody.
	}
	if err != nil {
		return 0, err
	}
	signals, ended := make(chan os.Signal, 1), make(chan error, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	status := 0
	go func() {
		runtime.LockOSThread() // The next stage dies with this thread.
		var err error
		status, err = next(sealed.Namespaces(), "-stage=init", "-folder="+folder)
		if why, _ := os.ReadFile(filepath.Join(folder, sealedNote)); err != nil || len(why) > 0 {
			status, err = next(&syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}, "-stage=checks", "-folder="+folder, "-unsealed="+cmp.Or(string(why), fmt.Sprint(err)))
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		if status < 0 {
			err = errors.New("the self-test was killed")
		}
		return status, err
	case received := <-signals:
		for _, p := range descendants(os.Getpid()) {
			_ = unix.Kill(p.pid, unix.SIGKILL) // It may have ended.
		}
		<-ended //nolint:errcheck // The signal is the cause.
		return 128 + int(received.(syscall.Signal)), nil
	}
}

// initialize is the namespaces' first process. It hides the host's resolvers and hosts file, and nothing else: the machine's limits still apply.
func initialize(o options) (int, error) {
	err := sealed.Furnish()
	for name, text := range map[string]string{"resolv.conf": "nameserver " + sealed.Resolver + "\n", "hosts": ""} {
		_, absent := os.Stat("/etc/" + name)
		if ours := filepath.Join(o.folder, name); err == nil && (name != "hosts" || absent == nil) {
			err = cmp.Or(os.WriteFile(ours, []byte(text), 0o644), unix.Mount(ours, "/etc/"+name, "", unix.MS_BIND, ""))
		}
	}
	if err != nil {
		why, _, _ := strings.Cut(err.Error(), "\n")
		return 0, os.WriteFile(filepath.Join(o.folder, sealedNote), []byte(why), 0o600)
	}
	if os.Geteuid() != 0 {
		if err := sealed.ShedCapabilities(); err != nil {
			return 0, err
		}
	}
	status, err := next(nil, "-stage=checks")
	if status < 0 {
		err = errors.New("the self-test was killed")
	}
	return status, err
}
