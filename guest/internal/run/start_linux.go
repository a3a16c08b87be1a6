package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

// The exit statuses of a command that did not start.
const (
	statusFailed        = 125
	statusNotExecutable = 126
	statusNotFound      = 127
)

// Defaults apply to every command of a VM.
type Defaults struct {
	User, Dir string
	Env       []string

	// SharesOwner is the uid that shared files seem to have.
	SharesOwner uint32
}

type process struct {
	pid    int
	exited <-chan syscall.WaitStatus
	*stdio
}

// start returns the status to exit with if it fails.
func start(command agent.Command, defaults Defaults, reaper *Reaper) (*process, uint8, error) {
	user, err := LookUpUser(cmp.Or(command.User, defaults.User))
	if err != nil {
		return nil, statusFailed, err
	}
	dir := filepath.Join("/", cmp.Or(command.Folder, defaults.Dir))
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		err := fmt.Errorf("the guest has no folder %s to work in; share it, or choose another with -w", dir)
		return nil, statusFailed, err
	}
	env := environment(user, command, defaults)
	args := command.Args
	if len(args) == 0 {
		args = []string{user.shell}
	}
	streams, childFiles, err := newStdio(command, user)
	if err != nil {
		return nil, statusFailed, err
	}
	defer closeAll(childFiles[:]...)
	path := lookPath(args[0], dir, env)
	if command.Session != agent.Session_none {
		env = append(env, terminalVariable+"="+childFiles[0].Name())
	}
	program, programArgs := path, args
	if command.Terminal && path != "" {
		program, programArgs = agentwire.OwnProgram, slices.Concat([]string{"quoll-guest", LeaderArgument, path}, args)
	}
	pid, exited, err := reaper.start(program, programArgs, &syscall.ProcAttr{
		Dir:   dir,
		Env:   env,
		Files: []uintptr{childFiles[0].Fd(), childFiles[1].Fd(), childFiles[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: command.Terminal, Credential: user.credential()},
	})
	if err == nil {
		return &process{pid: pid, exited: exited, stdio: streams}, 0, nil
	}
	streams.close()
	status, err := explainExec(args[0], err)
	return nil, status, err
}

func explainExec(name string, err error) (uint8, error) {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return statusNotFound, fmt.Errorf("%s: not found in the guest", name)
	}
	return statusNotExecutable, fmt.Errorf("%s: %w", name, err)
}

// environment keeps the last value given for each name.
func environment(user User, command agent.Command, defaults Defaults) []string {
	base := []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + user.home}
	if user.name != "" {
		base = append(base, "USER="+user.name)
	}
	if user.UID == 0 && defaults.SharesOwner != 0 {
		// With this, root's git trusts that user's repositories.
		base = append(base, fmt.Sprint("SUDO_UID=", defaults.SharesOwner))
	}
	if command.Terminal {
		base = append(base, "TERM="+TerminalType(command.Host.TerminalType))
	}
	base = append(base, hostEnv(command.Host)...)
	var env []string
	for _, variable := range slices.Concat(base, defaults.Env, command.Env) {
		name, _, _ := strings.Cut(variable, "=")
		env = slices.DeleteFunc(env, func(v string) bool { return strings.HasPrefix(v, name+"=") })
		if name == "PATH" && command.Session != agent.Session_none {
			variable += ":" + openerDir
		}
		env = append(env, variable)
	}
	return env
}

// lookPath searches as a shell does: an executable if there is one, else a file that is not.
// If there is neither it returns "", which exec does not find.
func lookPath(name, workdir string, env []string) string {
	if strings.Contains(name, "/") {
		return name
	}
	path := env[slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, "PATH=") })]
	var fallback string
	for dir := range strings.SplitSeq(strings.TrimPrefix(path, "PATH="), ":") {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(workdir, dir)
		}
		candidate := filepath.Join(dir, name)
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() {
			if info.Mode()&0o111 != 0 {
				return candidate
			}
			fallback = cmp.Or(fallback, candidate)
		}
	}
	return fallback
}
