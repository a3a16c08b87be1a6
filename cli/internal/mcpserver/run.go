package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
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

// ends keeps the start and the end of what is written to it.
type ends struct {
	mu         sync.Mutex // A guest that has timed out may still be writing.
	head, tail []byte
	total      int64
}

func (e *ends) Write(data []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	first := min(len(data), maxOutput/2-len(e.head))
	e.head, e.tail, e.total = append(e.head, data[:first]...), append(e.tail, data[first:]...), e.total+int64(len(data))
	e.tail = e.tail[max(0, len(e.tail)-maxOutput/2):]
	return len(data), nil
}

// kept says where it has left something out.
func (e *ends) kept() (data []byte, whole bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if left := e.total - maxOutput; left > 0 {
		return slices.Concat(e.head, fmt.Appendf(nil, "\n[%d bytes left out]\n", left), e.tail), false
	}
	return slices.Concat(e.head, e.tail), true
}

type command struct {
	named
	Command string  `json:"command" jsonschema:"a script for sh"`
	Stdin   string  `json:"stdin,omitempty"`
	Workdir string  `json:"workdir,omitempty"`
	Seconds float64 `json:"timeout_seconds,omitempty" jsonschema:"120 by default"`
}

type outcome struct {
	ExitStatus int      `json:"exit_status"`
	Stdout     string   `json:"stdout"`
	Stderr     string   `json:"stderr"`
	Truncated  bool     `json:"truncated"`
	TimedOut   bool     `json:"timed_out"`
	Blocked    []string `json:"blocked,omitempty" jsonschema:"what the sandbox was refused; only the user can allow it"`
}

func (s *Server) run(ctx context.Context, in command) (outcome, error) {
	sandbox, err := s.find(in.named)
	if err != nil {
		return outcome{}, err
	} else if in.Seconds < 0 || in.Seconds > s.Timeout.Seconds() {
		return outcome{}, fmt.Errorf("timeout_seconds is at most %g", s.Timeout.Seconds())
	}
	sandbox.Folder = cmp.Or(in.Workdir, sandbox.Folder)
	out, err := sandbox.shell(ctx, cmp.Or(time.Duration(in.Seconds*float64(time.Second)), min(defaultTimeout, s.Timeout)), in.Stdin, in.Command)
	out.Stdout, out.Stderr, out.Blocked = strings.ToValidUTF8(out.Stdout, "\uFFFD"), strings.ToValidUTF8(out.Stderr, "\uFFFD"), sandbox.Blocked()
	return out, err
}

func (s Sandbox) shell(ctx context.Context, timeout time.Duration, stdin string, script ...string) (outcome, error) {
	var stdout, stderr ends
	result, err := attach.Capture(ctx, s.VM, attach.Session{
		Command: agent.Command{Args: append([]string{"sh", "-c"}, script...), Folder: s.Folder}, Timeout: timeout,
		Streams: &attach.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr},
	})
	_, _ = io.WriteString(&stderr, result.Message)
	out, wholeOut := stdout.kept()
	said, wholeSaid := stderr.kept()
	return outcome{ExitStatus: result.Status, Stdout: string(out), Stderr: string(said), Truncated: !wholeOut || !wholeSaid, TimedOut: result.TimedOut}, err
}
