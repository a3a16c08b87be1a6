// Command launcher puts itself in a jail, and then becomes the jailed program. It reads a plan.Launch from its parent,
// which it trusts, on the socket that is its stdin. No code of the program's runs until the jail is whole.
//
// On Linux the jail is made of namespaces, Landlock and seccomp. On macOS the launcher becomes sandbox-exec, which
// takes a Seatbelt profile and becomes the program.
package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// firstExtraFD is the first descriptor after stdin, stdout and stderr.
const firstExtraFD = 3

// errNamespaces marks the failures after which a launch without namespaces may work.
var errNamespaces = errors.New("cannot use namespaces")

func main() {
	// The program gets another stdin, so the link to the parent moves to a descriptor that exec closes.
	fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, firstExtraFD)
	if err != nil {
		link.ExitRunByHand()
	}
	if _, err := unix.Getsockname(fd); err != nil {
		link.ExitRunByHand()
	}
	wire := link.NewWire(os.NewFile(uintptr(fd), "parent"), spawn.MaxMessage)
	launch, err := plan.LaunchCodec.Receive(wire)
	if err == nil {
		err = jailAndExec(launch, parentLink{fd: fd, wire: wire})
	}
	failure := plan.Launched{Error: err.Error(), NamespacesFailed: errors.Is(err, errNamespaces)}
	_ = plan.LaunchedCodec.Send(wire, failure) // The parent may have gone.
	os.Exit(1)
}

// A parentLink is the socket to the process that started the launcher, both raw and as a wire.
type parentLink struct {
	fd   int
	wire *link.Wire
}

// replaceStdin makes stdin the descriptor that the policy names "stdin", or else /dev/null.
func replaceStdin(descriptors []plan.Descriptor) error {
	for _, descriptor := range descriptors {
		if descriptor.Name == "stdin" {
			return unix.Dup2(int(descriptor.Number), 0)
		}
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", os.DevNull, err)
	}
	return unix.Dup2(null, 0)
}

// setLimits sets both the soft and the hard limits. A hard limit that is lower already stays as it is.
func setLimits(limits []plan.Limit) error {
	for _, limit := range limits {
		resource := hostResource(limit.Resource)
		var current syscall.Rlimit
		if err := syscall.Getrlimit(resource, &current); err != nil {
			return fmt.Errorf("reading rlimit %d: %w", limit.Resource, err)
		}
		value := min(limit.Value, current.Max)
		if err := syscall.Setrlimit(resource, &syscall.Rlimit{Cur: value, Max: value}); err != nil {
			return fmt.Errorf("setting rlimit %d: %w", limit.Resource, err)
		}
	}
	return nil
}
