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

var crashSigns = regexp.MustCompile(`Kernel panic|BUG:|Oops|quoll guest:|^panic:|^fatal error:`)

// A Transcript copies text from the guest to the log, whose size and rate the supervisor bounds.
type Transcript struct {
	crashLine atomic.Pointer[string]
	panicked  atomic.Bool
}

// Log logs each line of the text under a label, and returns when the text ends.
func (t *Transcript) Log(label string, text io.Reader) {
	reader := bufio.NewReaderSize(text, maxLine)
	for {
		line, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		if crashSigns.Match(line) {
			t.crashLine.CompareAndSwap(nil, new(string(line)))
			t.panicked.CompareAndSwap(false, bytes.Contains(line, []byte("Kernel panic")))
		}
		logs.Stderr.Info(label, logs.String("line", string(line)))
	}
}

// Explain adds the first line that looked like a crash to the error with which a guest ended. The user may have no
// other way to see it, since an ephemeral VM's log goes with the VM.
func (t *Transcript) Explain(err error) error {
	line := t.crashLine.Load()
	switch {
	case err == nil || line == nil:
		return err
	case err == ErrReset && t.panicked.Load(): //nolint:errorlint // One that is wrapped says more.
		err = errors.New("the guest's kernel panicked")
	}
	return fmt.Errorf("%w; its console said %q", err, *line)
}
