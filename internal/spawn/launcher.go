package spawn

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"quoll/internal/ipc/link"
	"quoll/schemas/plan"
)

// launchTimeout bounds a launcher, which takes milliseconds unless the host is in trouble.
const launchTimeout = 30 * time.Second

// ErrNamespaces means that a launch has failed because of its namespaces, and may work without them.
var ErrNamespaces = errors.New("the host does not allow namespaces")

// A File is an open file, under the name that a policy has for it.
type File struct {
	Name string
	*os.File
}

// A Launcher says how to run the launcher program.
type Launcher struct {
	Path  string
	Files []File

	// Output becomes the program's stdout and stderr.
	Output *os.File

	// Sys starts the launcher in the namespaces that the Launch names.
	Sys *syscall.SysProcAttr

	// Jailed, if set, is called when the jail is in force and before the program runs.
	Jailed func(*os.Process, plan.Launched) error
}

// Start returns once the launcher has become launch's program. It fills in the descriptors, and
// unless there are arguments it passes those that say where the descriptors are.
func (l Launcher) Start(launch plan.Launch) (*os.Process, error) {
	var err error
	launch.Descriptors, err = Place(launch.Jail, l.Files)
	if err != nil {
		return nil, err
	}
	if len(launch.Args) == 0 {
		launch.Args = Arguments(launch.Descriptors)
	}
	launch.UID = uint32(os.Geteuid())
	launch.GID = uint32(os.Getegid())

	ours, theirs, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	socket := link.Socket(ours, "launcher")
	defer socket.Close()
	stdin := os.NewFile(uintptr(theirs), "launcher")
	process, err := os.StartProcess(l.Path, []string{l.Path}, &os.ProcAttr{
		Dir: "/",
		// A preemption signal would make the launcher ask for its one exec twice.
		Env:   []string{"GODEBUG=asyncpreemptoff=1"},
		Files: l.filesByNumber(stdin, launch.Descriptors),
		Sys:   l.Sys,
	})
	_ = stdin.Close()
	if err != nil && len(launch.Namespaces) > 0 {
		return nil, fmt.Errorf("%w: %w", ErrNamespaces, err)
	}
	if err != nil {
		return nil, err
	}
	if err := l.handshake(socket, process, launch); err != nil {
		_ = process.Kill() // It may have exited already.
		_, _ = process.Wait()
		return nil, err
	}
	return process, nil
}

// filesByNumber returns the launcher's descriptor table, in which an unused number is nil.
func (l Launcher) filesByNumber(stdin *os.File, descriptors []plan.Descriptor) []*os.File {
	files := []*os.File{stdin, l.Output, l.Output}
	for i, descriptor := range descriptors {
		for len(files) <= int(descriptor.Number) {
			files = append(files, nil)
		}
		files[descriptor.Number] = l.Files[i].File
	}
	return files
}

// handshake sends the launch. The launcher answers once its jail is in force. Its exec then closes the socket, so a
// second answer is always a failure.
func (l Launcher) handshake(socket *os.File, process *os.Process, launch plan.Launch) error {
	if err := socket.SetDeadline(time.Now().Add(launchTimeout)); err != nil {
		return err
	}
	wire := link.NewWire(socket, MaxMessage)
	if err := plan.LaunchCodec.Send(wire, launch); err != nil {
		return fmt.Errorf("%s did not start: %w", l.Path, err)
	}
	answer, err := plan.LaunchedCodec.Receive(wire)
	switch {
	case err != nil:
		return fmt.Errorf("%s did not answer: %w", l.Path, err)
	case answer.NamespacesFailed:
		return fmt.Errorf("%w: %s", ErrNamespaces, answer.Error)
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	if l.Jailed != nil {
		if err := l.Jailed(process, answer); err != nil {
			return err
		}
	}

	failure, err := plan.LaunchedCodec.Receive(wire)
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return fmt.Errorf("%s did not answer: %w", l.Path, err)
	default:
		return errors.New(failure.Error)
	}
}
