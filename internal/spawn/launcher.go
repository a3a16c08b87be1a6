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

// ErrNamespaces means that a launch may work without namespaces.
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
func (l Launcher) Start(launch plan.Launch) (_ *os.Process, err error) {
	if launch.Descriptors, err = Place(launch.Jail, l.Files); err != nil {
		return nil, err
	}
	if len(launch.Args) == 0 {
		launch.Args = Arguments(launch.Descriptors)
	}
	launch.UID, launch.GID = uint32(os.Geteuid()), uint32(os.Getegid())

	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	socket, stdin := link.Socket(near, "launcher"), os.NewFile(uintptr(far), "launcher")
	defer socket.Close()
	files := []*os.File{stdin, l.Output, l.Output}
	for i, d := range launch.Descriptors {
		files = append(files, make([]*os.File, max(0, int(d.Number)+1-len(files)))...)
		files[d.Number] = l.Files[i].File
	}
	// A preemption signal would make the launcher ask for its one exec twice.
	env := []string{"GODEBUG=asyncpreemptoff=1"}
	process, err := os.StartProcess(l.Path, []string{l.Path}, &os.ProcAttr{Dir: "/", Env: env, Files: files, Sys: l.Sys})
	_ = stdin.Close()
	if err != nil && len(launch.Namespaces) > 0 {
		return nil, fmt.Errorf("%w: %w", ErrNamespaces, err)
	} else if err != nil {
		return nil, err
	}
	if err := l.converse(socket, process, launch); err != nil {
		_ = process.Kill()
		_, _ = process.Wait()
		return nil, err
	}
	return process, nil
}

func (l Launcher) converse(socket *os.File, process *os.Process, launch plan.Launch) error {
	wire := link.NewWire(socket, MaxMessage)
	if err := errors.Join(socket.SetDeadline(time.Now().Add(launchTimeout)), plan.LaunchCodec.Send(wire, launch)); err != nil {
		return fmt.Errorf("%s did not start: %w", l.Path, err)
	}
	for jailed := false; ; jailed = true {
		answer, err := plan.LaunchedCodec.Receive(wire)
		switch {
		case jailed && errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s did not answer: %w", l.Path, err)
		case answer.NamespacesFailed:
			return fmt.Errorf("%w: %s", ErrNamespaces, answer.Error)
		case answer.Error != "" || jailed:
			return errors.New(answer.Error)
		case l.Jailed != nil:
			if err := l.Jailed(process, answer); err != nil {
				return err
			}
		}
	}
}
