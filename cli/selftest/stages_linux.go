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

	"quoll/cli/selftest/internal/procfs"
	"quoll/internal/hint"
	"quoll/internal/testbed/sealed"
)

// The program runs itself in three stages, each a child of the one before.
const (
	// stageOuter stays in the user's namespaces, and owns the temporary directory.
	stageOuter = ""
	// stageInit is the first process of new namespaces. It is left out where those cannot be made.
	stageInit = "init"
	// stageChecks runs the checks.
	stageChecks = "checks"
)

// unsealedReasonFile is where stageInit says why it could not set its namespaces up.
const unsealedReasonFile = "not-sealed"

var errKilled = errors.New("the self-test was killed")

// runStage returns the exit status.
func runStage(opts options) (int, error) {
	switch opts.stage {
	case stageOuter:
		return runOuter(opts)
	case stageInit:
		return runInit(opts)
	case stageChecks:
		return runChecks(opts)
	default:
		return 0, fmt.Errorf("there is no stage named %q", opts.stage)
	}
}

// spawnStage runs another stage to its end. It gets this stage's flags, and then these.
func spawnStage(stage string, sys *syscall.SysProcAttr, flags ...string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	args := slices.Concat([]string{self}, os.Args[1:], []string{"-stage=" + stage}, flags)
	return sealed.Run(args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: sys})
}

// runOuter makes the temporary directory, and removes it however the checks end.
func runOuter(opts options) (int, error) {
	if _, err := selectChecks(opts.only); err != nil {
		return 0, err
	}
	tempDir, err := os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "quoll-selftest-")
	if err != nil {
		return 0, hint.Wrap(err, "set TMPDIR to a folder that you can write")
	}
	defer os.RemoveAll(tempDir)
	dir, err := filepath.EvalSymlinks(tempDir)
	if err != nil {
		return 0, err
	}
	// Under root, the hypervisor's jail runs its probe as nobody.
	if err := os.Chmod(dir, 0o711); err != nil {
		return 0, err
	}
	return runUntilSignal(dir)
}

// runUntilSignal runs the inner stages, and kills them if this process is told to end.
func runUntilSignal(dir string) (int, error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)

	var status int
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		runtime.LockOSThread() // The next stage dies with this thread.
		status, err = runSealedIfPossible(dir)
	}()

	select {
	case <-ended:
		if status < 0 {
			return status, errKilled
		}
		return status, err
	case received := <-signals:
		for _, process := range procfs.Descendants(os.Getpid()) {
			_ = unix.Kill(process.PID, unix.SIGKILL) // It may have ended.
		}
		<-ended
		return 128 + int(received.(syscall.Signal)), nil
	}
}

// runSealedIfPossible runs the checks in new namespaces, or without them if they cannot be made or set up.
func runSealedIfPossible(dir string) (int, error) {
	status, err := spawnStage(stageInit, sealed.Namespaces(), "-folder="+dir)
	reason, _ := os.ReadFile(filepath.Join(dir, unsealedReasonFile)) // There is none if all went well.
	if len(reason) == 0 {
		if err == nil {
			return status, nil
		}
		reason = []byte(err.Error())
	}
	diesWithUs := &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	return spawnStage(stageChecks, diesWithUs, "-folder="+dir, "-unsealed="+string(reason))
}

func runInit(opts options) (int, error) {
	if err := setUpNamespaces(opts.Dir); err != nil {
		reason := firstLine(err.Error()) // It goes in one row of the report.
		return 0, os.WriteFile(filepath.Join(opts.Dir, unsealedReasonFile), []byte(reason), 0o600)
	}
	if os.Geteuid() != 0 {
		if err := sealed.ShedCapabilities(); err != nil {
			return 0, err
		}
	}
	status, err := spawnStage(stageChecks, nil)
	if status < 0 {
		return status, errKilled
	}
	return status, err
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// setUpNamespaces hides the host's resolvers and hosts file. It hides nothing else, so the machine's limits on Quoll
// still apply.
func setUpNamespaces(dir string) error {
	if err := sealed.Furnish(); err != nil {
		return err
	}
	if err := mountOverEtc(dir, "resolv.conf", "nameserver "+sealed.Resolver+"\n"); err != nil {
		return err
	}
	if _, err := os.Stat("/etc/hosts"); err == nil {
		return mountOverEtc(dir, "hosts", "")
	}
	return nil
}

// mountOverEtc writes a file in dir, and mounts it over the file of that name in /etc.
func mountOverEtc(dir, name, text string) error {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		return err
	}
	return unix.Mount(path, "/etc/"+name, "", unix.MS_BIND, "")
}
