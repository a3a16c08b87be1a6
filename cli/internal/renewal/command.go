package renewal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/keyinput"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
)

const (
	// commandTimeout is less than credd lets a request wait.
	commandTimeout = time.Minute

	// maxScript bounds a command.
	maxScript = 8 << 10
)

// passedVariables lead a tool to the user's session, settings and network. No other is passed on, since the shell that
// starts a VM may have taken its variables from the project, and many a variable names code to run.
var passedVariables = strings.Fields(`HOME USER LOGNAME LANG LC_ALL TMPDIR DISPLAY WAYLAND_DISPLAY
	DBUS_SESSION_BUS_ADDRESS SSH_AUTH_SOCK XDG_RUNTIME_DIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME
	HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR
	AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_CA_BUNDLE`)

// NewCommand checks a command that the user has typed.
func NewCommand(script, every string) (secretstore.Command, error) {
	interval, err := time.ParseDuration(strings.TrimSpace(every))
	if err != nil || interval < MinInterval {
		return secretstore.Command{}, fmt.Errorf("--every: give a time of 1m or more, such as 30m or 8h, not %q", every)
	}
	if strings.TrimSpace(script) == "" || len(script) > maxScript {
		return secretstore.Command{}, fmt.Errorf("--every needs a --command of up to %d KiB", maxScript>>10)
	}
	path := strings.Join(workdir.Projects(config.Spec{}).Path(), ":")
	return secretstore.Command{Script: script, EverySeconds: interval.Seconds(), Path: path}, nil
}

// RunFirst runs a command as it will be run later, so that a fault shows now, but on the user's terminal.
func RunFirst(home *store.Home, command secretstore.Command) (string, error) {
	cmd, err := shell(context.Background(), home, command)
	if err != nil {
		return "", err
	}
	cmd.Stdin = os.Stdin
	cmd.Stderr = os.Stderr
	value, err := output(cmd)
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		return "", hint.Wrap(fmt.Errorf("--command failed (%w), so nothing was stored", err),
			"with --every it runs in your home folder, with few of your variables; set others in the command")
	}
	return value, err
}

// runInBackground drops what the command says on stderr, which may hold a key.
func runInBackground(ctx context.Context, home *store.Home, command secretstore.Command) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd, err := shell(ctx, home, command)
	if err != nil {
		return "", err
	}
	endWithItsChildren(cmd)
	value, err := output(cmd)
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return "", fmt.Errorf("its command took over %s", commandTimeout)
	case err != nil:
		return "", fmt.Errorf("its command failed: %w", err)
	}
	return value, nil
}

func shell(ctx context.Context, home *store.Home, command secretstore.Command) (*exec.Cmd, error) {
	where, err := newSurroundings(home, command.Path)
	if err != nil {
		return nil, err
	}
	if err := where.check(command.Script); err != nil {
		return nil, err
	}
	return where.command(ctx, "/bin/sh", "-c", command.Script), nil
}

func (s surroundings) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = s.home
	cmd.Env = []string{"PATH=" + strings.Join(s.path, ":")}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		isInProject := strings.HasPrefix(value, "/") && s.projects.Holding(value) != ""
		if slices.Contains(passedVariables, name) && !isInProject {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	return cmd
}

// endWithItsChildren gives a command no terminal, and has its context end all that it has started.
func endWithItsChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}

// output returns the key that a command prints. It does not wait for a daemon that the command has left behind.
func output(cmd *exec.Cmd) (string, error) {
	var stdout boundedBuffer
	cmd.Stdout = &stdout
	cmd.WaitDelay = time.Second
	runErr := cmd.Run()
	value, err := keyinput.Read(strings.NewReader(string(stdout)))
	if err == nil && !errors.Is(runErr, exec.ErrWaitDelay) {
		err = runErr
	}
	return value, err
}

// A boundedBuffer fails once it has more than any key, which ends a command that prints without end.
type boundedBuffer []byte

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if len(*b) > 2*keyinput.MaxInput {
		return 0, errors.New("it prints too much")
	}
	*b = append(*b, data...)
	return len(data), nil
}
