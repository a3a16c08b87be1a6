package boot

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"quoll/cli/internal/nofollow"
	"quoll/cli/internal/plan"
	"quoll/internal/git"
	"quoll/internal/spawn"
	planschema "quoll/schemas/plan"
)

// gitTimeout bounds one jailed command, which a guest's objects may be made to slow down.
const gitTimeout = 20 * time.Minute

// Git returns a git that runs the program in a jail. It can write a bare repository, and read some directories of
// objects. No path may have a link in it.
func (w Worker) Git(ctx context.Context, program, repository string, objects ...string) git.Git {
	return func(command git.Command) error {
		timeoutErr := fmt.Errorf("git %s took over %s", command.Args[0], gitTimeout)
		ctx, cancel := context.WithTimeoutCause(ctx, gitTimeout, timeoutErr)
		defer cancel()
		l, err := w.newLaunch(plan.GitJob, program)
		if err != nil {
			return err
		}
		defer l.close()
		dirs, err := l.giveGitDirs(repository, objects)
		if err != nil {
			return err
		}
		plan.SetGitCommand(&l.plan.Message.Programs[0], dirs, command.Args, command.Env)
		awaitStreams, err := l.giveGitStreams(command)
		if err != nil {
			return err
		}
		outcome, jobErr := l.runJob(ctx)
		if err := awaitStreams(); err != nil {
			return err
		}
		if outcome.Status != 0 {
			return &git.ExitError{Command: command.Args[0], Status: int(outcome.Status), Stderr: stderrOf(outcome)}
		}
		return jobErr
	}
}

// stderrOf returns what a failed job printed. For any status but 1, the supervisor puts a line of its own first.
func stderrOf(outcome planschema.Outcome) string {
	if outcome.Status == 1 {
		return outcome.Error
	}
	_, stderr, _ := strings.Cut(outcome.Error, ")\n  ")
	return stderr
}

// giveGitDirs returns the paths that the repository and then the objects have inside the jail.
func (l *launch) giveGitDirs(repository string, objects []string) ([]string, error) {
	paths := append([]string{repository}, objects...)
	for i, path := range paths {
		dir, err := nofollow.OpenDir(path)
		if err != nil {
			return nil, err
		}
		name := "objects"
		if i == 0 {
			name = "scratch"
		}
		l.give(plan.GitJob, name, l.own(dir))
	}
	placed, err := spawn.Place(l.plan.Message.Programs[0].Jail, l.programFiles[plan.GitJob])
	if err != nil {
		return nil, err
	}
	if runtime.GOOS != "darwin" {
		for i, descriptor := range placed {
			paths[i] = fmt.Sprint("/proc/self/fd/", descriptor.Number)
		}
	}
	return paths, nil
}

// giveGitStreams connects a command's stdin and stdout to pipes. await returns once the launch is closed and the
// output has been taken.
func (l *launch) giveGitStreams(command git.Command) (await func() error, _ error) {
	stdin, toStdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	l.give(plan.GitJob, "stdin", l.own(stdin))
	fromStdout, stdout, err := os.Pipe()
	if err != nil {
		l.own(toStdin)
		return nil, err
	}
	l.give(plan.GitJob, "stdout", l.own(stdout))
	if command.Stdout == nil {
		command.Stdout = io.Discard
	}
	var copying sync.WaitGroup
	var outputErr error
	copying.Go(func() {
		defer toStdin.Close()
		if command.Stdin != nil {
			_, _ = io.Copy(toStdin, command.Stdin) // If git stops reading, it says why.
		}
	})
	copying.Go(func() {
		defer fromStdout.Close()
		_, outputErr = io.Copy(command.Stdout, fromStdout)
	})
	return func() error {
		copying.Wait()
		return outputErr
	}, nil
}
