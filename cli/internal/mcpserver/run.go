package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"quoll/cli/internal/attach"
	"quoll/schemas/agent"
)

const (
	// maxOutput bounds each stream and each read, since all of it goes into a model's context.
	maxOutput = 32 << 10

	defaultTimeout = 2 * time.Minute
)

// headAndTail keeps the start and the end of what is written to it.
type headAndTail struct {
	mu         sync.Mutex // A guest that has timed out may still be writing.
	head, tail []byte
	total      int64
}

func (b *headAndTail) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	forHead := min(len(data), maxOutput/2-len(b.head))
	b.head = append(b.head, data[:forHead]...)
	b.tail = append(b.tail, data[forHead:]...)
	b.tail = b.tail[max(0, len(b.tail)-maxOutput/2):]
	b.total += int64(len(data))
	return len(data), nil
}

// text marks where it has left something out.
func (b *headAndTail) text() (_ string, truncated bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if leftOut := b.total - maxOutput; leftOut > 0 {
		return fmt.Sprintf("%s\n[%d bytes left out]\n%s", b.head, leftOut, b.tail), true
	}
	return string(b.head) + string(b.tail), false
}

type runInput struct {
	sandboxName
	Command string  `json:"command" jsonschema:"a script for sh"`
	Stdin   string  `json:"stdin,omitempty"`
	Workdir string  `json:"workdir,omitempty"`
	Seconds float64 `json:"timeout_seconds,omitempty" jsonschema:"120 by default"`
}

type runOutput struct {
	ExitStatus int      `json:"exit_status"`
	Stdout     string   `json:"stdout"`
	Stderr     string   `json:"stderr"`
	Truncated  bool     `json:"truncated"`
	TimedOut   bool     `json:"timed_out"`
	Blocked    []string `json:"blocked,omitempty" jsonschema:"what the sandbox was refused; only the user can allow it"`
}

func (s *Server) run(ctx context.Context, in runInput) (runOutput, error) {
	box, err := s.find(in.sandboxName)
	if err != nil {
		return runOutput{}, err
	}
	maxTimeout := cmp.Or(s.Record.Settings.Timeout(), defaultMaxTimeout)
	if in.Seconds < 0 || in.Seconds > maxTimeout.Seconds() {
		return runOutput{}, fmt.Errorf("timeout_seconds is at most %g", maxTimeout.Seconds())
	}
	asked := time.Duration(in.Seconds * float64(time.Second))
	out, err := box.runScript(ctx, script{
		text:    in.Command,
		stdin:   in.Stdin,
		dir:     in.Workdir,
		timeout: cmp.Or(asked, min(defaultTimeout, maxTimeout)),
	})
	out.Stdout = strings.ToValidUTF8(out.Stdout, "\uFFFD")
	out.Stderr = strings.ToValidUTF8(out.Stderr, "\uFFFD")
	out.Blocked = box.newlyBlocked()
	return out, err
}

// A script is one run of sh in a sandbox.
type script struct {
	text string
	// args start with $0.
	args  []string
	stdin string
	// dir is empty for where the sandbox's commands usually start.
	dir     string
	timeout time.Duration
}

func (b *sandbox) runScript(ctx context.Context, s script) (runOutput, error) {
	var stdout, stderr headAndTail
	result, err := attach.Capture(ctx, b.guest.VM, attach.Execution{
		Command: agent.Command{
			Args:   append([]string{"sh", "-c", s.text}, s.args...),
			Folder: cmp.Or(s.dir, b.guest.Record.CommandFolder),
		},
		Timeout: s.timeout,
		Streams: &attach.Streams{In: strings.NewReader(s.stdin), Out: &stdout, Err: &stderr},
	})
	_, _ = io.WriteString(&stderr, result.Message) // It cannot fail.
	outText, outTruncated := stdout.text()
	errText, errTruncated := stderr.text()
	return runOutput{
		ExitStatus: result.Status,
		Stdout:     outText,
		Stderr:     errText,
		Truncated:  outTruncated || errTruncated,
		TimedOut:   result.TimedOut,
	}, err
}
