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

	// LastPath, if set, comes at the end of every PATH.
	LastPath string

	Own *OwnCommand
}

type process struct {
	pid    int
	exited <-chan syscall.WaitStatus
	*stdio

	// asInit is nil unless this is process 1 of its namespace.
	asInit *OwnCommand
}

// outerProgram is how the host names the guest program, for a copy or a commit.
const outerProgram = "/proc/1/exe"

// start returns the status to exit with if it fails.
func start(command agent.Command, defaults Defaults, reaper *Reaper) (p *process, status uint8, err error) {
	if command.Own {
		defer defaults.Own.noteStart()
		p, status, err = startHere(command, defaults, reaper)
		defaults.Own.process = p
		return p, status, err
	}
	init := defaults.Own.openInit(reaper)
	if init < 0 {
		return startHere(command, defaults, reaper)
	}
	defer unix.Close(init)
	if len(command.Args) > 0 && command.Args[0] == outerProgram {
		command.Args = append([]string{agentwire.OwnProgram}, command.Args[1:]...)
	}
	joinErr := inNamespacesOf(init, func() { p, status, err = startHere(command, defaults, reaper) })
	if joinErr != nil {
		return nil, statusFailed, fmt.Errorf("cannot join the VM's init: %w", joinErr)
	}
	return p, status, err
}

// startHere starts a command from the namespaces of this thread.
func startHere(command agent.Command, defaults Defaults, reaper *Reaper) (*process, uint8, error) {
	userName := cmp.Or(command.User, defaults.User)
	user, err := LookUpUser(userName)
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
	attr := &syscall.ProcAttr{
		Dir:   dir,
		Env:   env,
		Files: []uintptr{childFiles[0].Fd(), childFiles[1].Fd(), childFiles[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: command.Terminal, Credential: user.credential()},
	}
	p := &process{stdio: streams}
	switch {
	case command.Own && defaults.Own.isInit && path != "":
		p.asInit = defaults.Own
		p.pid, p.exited, err = startInit(reaper, userName, path, args, attr)
	case command.Terminal && path != "":
		p.pid, p.exited, err = reaper.StartOwnProgram(append([]string{LeaderArgument, path}, args...), attr)
	default:
		p.pid, p.exited, err = reaper.start(path, args, attr)
	}
	if err == nil {
		return p, 0, nil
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
	base := []string{"PATH=" + agentwire.DefaultPath, "HOME=" + user.home}
	if hostname, err := os.Hostname(); err == nil {
		base = append(base, "HOSTNAME="+hostname)
	}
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
		if name == "PATH" && defaults.LastPath != "" {
			variable += ":" + defaults.LastPath
		}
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
