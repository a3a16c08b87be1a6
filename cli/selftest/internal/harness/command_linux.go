package harness

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
)

// Command returns a quoll command that dies with this process, and has none of the user's state or keys.
func (l *Lab) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(l.Prefix, "bin/quoll"), args...)
	cmd.Dir = l.Dir
	cmd.WaitDelay = time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	cmd.Env = []string{
		"HOME=" + l.Path("home"),
		"QUOLL_HOME=" + l.Path("state"),
		"KEY=" + l.Key,
		"OTHER_KEY=made-up-" + strings.TrimPrefix(l.canary, scenario.CanaryPrefix),
	}
	for _, name := range []string{"PATH", "QUOLL_CLOUD_HYPERVISOR", "QUOLL_TEMPLATES"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	return cmd
}

// CommandResult says how a quoll command ended. Its status is -1 if it was killed or did not start.
type CommandResult struct {
	Stdout, Stderr string
	Status         int
}

// Output returns all that the command printed.
func (r CommandResult) Output() string { return r.Stdout + r.Stderr }

// Err returns nil if the command succeeded.
func (r CommandResult) Err() error {
	if r.Status == 0 {
		return nil
	}
	return fmt.Errorf("status %d: %.300s", r.Status, strings.TrimSpace(r.Stderr))
}

// Quoll runs a quoll command to its end.
func (l *Lab) Quoll(args ...string) CommandResult {
	return l.QuollWith(func(*exec.Cmd) {}, args...)
}

// QuollWith is Quoll for a command that needs another directory, environment or input.
func (l *Lab) QuollWith(configure func(*exec.Cmd), args ...string) CommandResult {
	ctx, cancel := context.WithTimeout(context.Background(), wait.Timeout)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := l.Command(ctx, args...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	configure(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return CommandResult{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

// QuollOnTerminal returns what a quoll command writes to a terminal, with no colour and no pager.
func (l *Lab) QuollOnTerminal(args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), wait.Timeout)
	defer cancel()
	cmd := l.Command(ctx, args...)
	cmd.Env = append(cmd.Environ(), "NO_COLOR=1", "GIT_PAGER=cat")
	terminal, err := pty.Start(cmd)
	if err != nil {
		return err.Error()
	}
	defer terminal.Close()
	printed, _ := io.ReadAll(terminal) // The read fails with EIO when the command has ended.
	_ = cmd.Wait()                     // What it printed says how it went.
	return string(printed)
}

// Exec runs a command in a VM, with no input.
func (l *Lab) Exec(vm *VM, command ...string) CommandResult {
	return l.Quoll(append([]string{"exec", "-n", vm.Name}, command...)...)
}

// Shell runs a shell script in a VM.
func (l *Lab) Shell(vm *VM, script string) CommandResult {
	return l.Exec(vm, "sh", "-c", script)
}
