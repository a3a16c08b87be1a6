package boot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/cli/internal/hosttool"
	"quoll/internal/git"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// gitTimeout bounds one jailed command, which a guest's objects may be made to slow down.
const gitTimeout = 20 * time.Minute

// gitOptions are all the config that the jailed git has. It can start no program, so it leaves each pack as it is.
var gitOptions = []string{
	"-c", "core.createObject=rename", "-c", "fastimport.unpackLimit=0", "-c", "core.bigFileThreshold=64m",
	"-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false", "-c", "pack.useBitmaps=false", "-c", "pack.writeReverseIndex=false",
	"-c", "core.attributesFile=/dev/null", "-c", "pack.threads=4",
}

// FindGit returns the host's own, from where no guest could have put one.
func FindGit(projects hosttool.Projects) (string, error) {
	if runtime.GOOS == "darwin" {
		// The one in PATH may only start another, which the jail would refuse.
		if dir := projects.Ask("git", "--exec-path"); dir != "" {
			return filepath.EvalSymlinks(filepath.Join(dir, "git"))
		}
	}
	return findTool("git", projects, installHint("git", "git-core", "git"))
}

// FindJailedGit prefers the system's on Linux. The one in PATH may be a script, or have its libraries where the jail has none.
func FindJailedGit(projects hosttool.Projects) (string, error) {
	if system, err := filepath.EvalSymlinks("/usr/bin/git"); err == nil && runtime.GOOS == "linux" {
		return system, nil
	}
	return FindGit(projects)
}

// Git returns the program in its jail. It can write a bare repository, and read some directories of objects.
// No path may have a link in it.
func (w Worker) Git(ctx context.Context, program, repository string, objects ...string) git.Git {
	return func(c git.Command) error {
		ctx, cancel := context.WithTimeoutCause(ctx, gitTimeout, fmt.Errorf("git %s took over %s", c.Args[0], gitTimeout))
		defer cancel()
		d := newDraft(w.Install, w.Limits)
		defer d.close()
		var files []spawn.File
		for i, dir := range append([]string{repository}, objects...) {
			file, err := OpenFolder(dir)
			if err != nil {
				return err
			}
			name := "objects"
			if i == 0 {
				name = "scratch"
			}
			files, d.opened = append(files, spawn.File{Name: name, File: file}), append(d.opened, file)
		}
		streams, wait, err := d.pipe(c)
		if err != nil {
			return err
		}
		outcome, err := d.runGit(ctx, program, c, files, streams)
		d.close()
		if outputErr := wait(); outputErr != nil {
			return outputErr
		} else if outcome.Status != 0 {
			_, said, _ := strings.Cut(outcome.Error, ")\n  ")
			if outcome.Status == 1 {
				said = outcome.Error
			}
			return &git.ExitError{Command: c.Args[0], Status: int(outcome.Status), Stderr: said}
		}
		return err
	}
}

func (d *draft) runGit(ctx context.Context, program string, c git.Command, dirs, streams []spawn.File) (plan.Outcome, error) {
	if err := d.add("git", program, nil, slices.Concat(dirs, streams)...); err != nil {
		return plan.Outcome{}, err
	}
	jailed := &d.Programs[0]
	placed, err := spawn.Place(jailed.Jail, dirs)
	if err != nil {
		return plan.Outcome{}, err
	}
	var names []string
	for i, descriptor := range placed {
		if runtime.GOOS == "darwin" {
			names = append(names, dirs[i].File.Name())
		} else {
			names = append(names, fmt.Sprint("/proc/self/fd/", descriptor.Number))
		}
	}
	jailed.Args = slices.Concat([]string{"-C", names[0], "--git-dir=."}, gitOptions, c.Args)
	jailed.Env = append([]string{
		"GIT_ALTERNATE_OBJECT_DIRECTORIES=" + strings.Join(names[1:], ":"), "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1",
		"GIT_NO_REPLACE_OBJECTS=1", "GIT_LITERAL_PATHSPECS=1", "TZ=UTC0",
	}, c.Env...)
	if prefix := filepath.Dir(filepath.Dir(program)); prefix != "/usr" {
		// The jail has no /proc, without which the loader cannot find libraries by their place beside the program.
		jailed.Env = append(jailed.Env, "LD_LIBRARY_PATH="+prefix+"/lib:"+prefix+"/lib64")
	}
	return d.finishJob(ctx)
}

// pipe connects a command's streams to descriptors. wait returns once the draft is closed and the output has been taken.
func (d *draft) pipe(c git.Command) (streams []spawn.File, wait func() error, _ error) {
	stdin, toStdin, inErr := os.Pipe()
	fromStdout, stdout, outErr := os.Pipe()
	d.opened = append(d.opened, stdin, stdout)
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, nil, errors.Join(err, toStdin.Close(), fromStdout.Close())
	}
	var copying sync.WaitGroup
	var outputErr error
	copying.Go(func() {
		defer toStdin.Close()
		if c.Stdin != nil {
			_, _ = io.Copy(toStdin, c.Stdin) // If git stops reading, it says why.
		}
	})
	copying.Go(func() {
		defer fromStdout.Close()
		if c.Stdout == nil {
			c.Stdout = io.Discard
		}
		_, outputErr = io.Copy(c.Stdout, fromStdout)
	})
	wait = func() error {
		copying.Wait()
		return outputErr
	}
	return []spawn.File{{Name: "stdin", File: stdin}, {Name: "stdout", File: stdout}}, wait, nil
}
