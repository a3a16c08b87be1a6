package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// HoldCommand is the hidden command that calls Hold.
const HoldCommand = "__hold-session"

const (
	// scopeTimeout bounds the wait for systemd, which answers in milliseconds.
	scopeTimeout = 20 * time.Second

	// holdInterval is how late a login session may end after the last VM that was started from it.
	holdInterval = 2 * time.Second
)

// enterScope has the user's systemd move this process to a scope that it may divide. It asks at most once.
var enterScope = sync.OnceValue(func() error {
	runtimeDir := os.Getenv("XDG_RUNTIME_DIR")
	from := ownCgroup()
	userSlice := filepath.Join(mountPoint, fmt.Sprintf("user.slice/user-%d.slice", os.Getuid()))
	manager := filepath.Join(userSlice, fmt.Sprintf("user@%d.service", os.Getuid()))
	if runtimeDir == "" || !listsControllers(manager, "cgroup.controllers") {
		return errors.New("no systemd of your own has controllers to delegate")
	}
	if err := checkMayLeave(from, userSlice, manager); err != nil {
		return err
	}
	if !strings.HasPrefix(from, manager+"/") {
		release, err := holdSession()
		if err != nil {
			return err
		}
		defer release()
	}
	if err := startScope(filepath.Join(runtimeDir, "systemd/private")); err != nil {
		return fmt.Errorf("your systemd gave no scope: %w", err)
	}
	return divide(ownCgroup())
})

// checkMayLeave refuses to take a VM out of a service, with which it is meant to end, or out from under a limit.
// Limits on the user's slice and on their manager hold in the scope too.
func checkMayLeave(from, userSlice, manager string) error {
	unit := filepath.Base(from)
	isLoginOrTerminal := strings.HasSuffix(unit, ".scope") || strings.HasPrefix(unit, "app-")
	if !isLoginOrTerminal || !strings.HasPrefix(from, userSlice+"/") {
		return fmt.Errorf("it stays in %s, which is no login or application", unit)
	}
	for group := from; group != userSlice && group != manager; group = filepath.Dir(group) {
		for _, file := range []string{"memory.max", "memory.high", "cpu.max"} {
			if limit := readWords(group, file); len(limit) > 0 && limit[0] != "max" {
				return fmt.Errorf("it stays under the %s of %s", file, filepath.Base(group))
			}
		}
	}
	return nil
}

// startScope asks the systemd at a socket for a delegated scope that holds this process, and waits for it.
func startScope(socket string) error {
	ctx, cancel := context.WithTimeout(context.Background(), scopeTimeout)
	defer cancel()
	conn, err := systemd.NewConnection(func() (*dbus.Conn, error) {
		bus, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		return bus, bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	})
	if err != nil {
		return err
	}
	defer conn.Close()

	done := make(chan string, 1)
	unit := namePrefix + strings.ToLower(rand.Text()[:12]) + ".scope"
	_, err = conn.StartTransientUnitContext(ctx, unit, "fail", []systemd.Property{
		systemd.PropDescription("Quoll"),
		systemd.PropPids(0), // The sender, in whichever PID namespace it is.
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, done)
	if err != nil {
		return err
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("its job ended as %q", result)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// holdSession leaves a process in the login session. Without one, logging out would stop the user's
// systemd, and with it every VM in a scope. The process learns our new cgroup when release is called.
func holdSession() (release func(), err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), program, HoldCommand)
	cmd.Dir = "/"
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		if scope := ownCgroup(); strings.HasPrefix(filepath.Base(scope), namePrefix) {
			_, _ = fmt.Fprint(input, scope) // If it has died, the VM still runs until logout.
		}
		_ = input.Close()              // A pipe has nothing to flush.
		go func() { _ = cmd.Wait() }() // This only reaps it.
	}, nil
}

// Hold returns when no process is left in a cgroup. The process that calls it keeps its login session open till then.
func Hold(scope string) {
	for isPopulated(scope) {
		time.Sleep(holdInterval)
	}
}
