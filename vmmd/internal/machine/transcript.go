package machine

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync/atomic"

	"quoll/internal/logs"
)

// maxLine leaves room for escaping within the supervisor's limit on a line.
const maxLine = 512

var troubleSigns = regexp.MustCompile(`Kernel panic|BUG:|Oops|quoll guest:|^panic:|^fatal error:`)

// A Transcript copies text from the guest to the log, whose size and rate the supervisor bounds.
type Transcript struct {
	trouble  atomic.Pointer[string]
	panicked atomic.Bool
}

// Log returns when the text ends.
func (t *Transcript) Log(label string, text io.Reader) {
	for reader := bufio.NewReaderSize(text, maxLine); ; {
		line, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		if troubleSigns.Match(line) {
			t.trouble.CompareAndSwap(nil, new(string(line)))
			t.panicked.CompareAndSwap(false, bytes.Contains(line, []byte("Kernel panic")))
		}
		logs.Stderr.Info(label, logs.String("line", string(line)))
	}
}

// Explain adds the first line that looked like a crash to how a guest ended, for a user whose VM's log goes with it.
func (t *Transcript) Explain(ending error) error {
	line := t.trouble.Load()
	switch {
	case ending == nil || line == nil:
		return ending
	case ending == ErrReset && t.panicked.Load(): //nolint:errorlint // One that is wrapped says more.
		ending = errors.New("the guest's kernel panicked")
	}
	return fmt.Errorf("%w; its console said %q", ending, *line)
}
