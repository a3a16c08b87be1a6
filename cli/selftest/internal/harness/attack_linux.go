package harness

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
)

// AttackResult is what an attack has left. Its output and attempts are only the guest's word.
type AttackResult struct {
	VM *VM
	// Output has whatever the attacker got hold of.
	Output   string
	Attempts int
}

// ParseAttempts returns the number of attempts with which the attacker ends its output, or 0.
func ParseAttempts(output string) int {
	words := strings.Fields(output)
	if len(words) == 0 {
		return 0
	}
	attempts, _ := strconv.Atoi(words[len(words)-1]) // An attacker that was cut off has printed no number.
	return attempts
}

// AttackArgs returns the arguments that make the attacker's program run one attack.
func AttackArgs(name string, targets scenario.Targets) []string {
	encoded, _ := json.Marshal(targets) // Plain data always encodes.
	return []string{name, string(encoded)}
}

// AttackCommand returns the command that runs an attack on the lab's targets, in a VM that Boot has started.
func (l *Lab) AttackCommand(name string) []string {
	return append([]string{"/run/attacker"}, AttackArgs(name, l.Targets)...)
}

// Attack runs an attack in the attacker's VM, to its end.
func (l *Lab) Attack(name string) (AttackResult, error) {
	vm, err := l.Attacker()
	if err != nil {
		return AttackResult{}, err
	}
	result := l.Exec(vm, l.AttackCommand(name)...)
	return AttackResult{VM: vm, Output: result.Stdout, Attempts: ParseAttempts(result.Stdout)}, result.Err()
}

// RunningAttack is an attack that goes on until it is finished, or its VM ends.
type RunningAttack struct {
	VM *VM
	// Finish tells the attack to stop, and waits for it. It may be called more than once.
	Finish func() AttackResult
}

// StartAttack starts an attack that runs until its input ends, and returns when that has printed a line.
func (l *Lab) StartAttack(name string) (*RunningAttack, error) {
	vm, err := l.Attacker()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := l.Command(ctx, append([]string{"exec", vm.Name}, l.AttackCommand(name)...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, stdout, err := startWithPipes(cmd)
	if err != nil {
		cancel()
		return nil, err
	}

	watchdog := time.AfterFunc(wait.Timeout, cancel)
	finish := sync.OnceValue(func() AttackResult {
		defer cancel()
		watchdog.Reset(wait.Timeout)
		// Any of these fails if the VM has been killed under the attack.
		_ = stdin.Close()
		output, _ := io.ReadAll(stdout)
		_ = cmd.Wait()
		return AttackResult{VM: vm, Output: string(output), Attempts: ParseAttempts(string(output))}
	})
	if _, err := stdout.ReadString('\n'); err != nil {
		finish()
		return nil, fmt.Errorf("the attack did not start: %.300s", stderr.String())
	}
	watchdog.Stop()
	return &RunningAttack{VM: vm, Finish: finish}, nil
}

func startWithPipes(cmd *exec.Cmd) (io.Closer, *bufio.Reader, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	return stdin, bufio.NewReader(stdout), cmd.Start()
}
