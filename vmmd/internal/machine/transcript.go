package machine

import (
	"bufio"
	"io"
	"regexp"
	"sync/atomic"

	"quoll/schemas/logs"
)

// maxLine leaves room for escaping within the supervisor's limit on a line.
const maxLine = 512

var troubleSigns = regexp.MustCompile(`Kernel panic|BUG:|Oops|quoll guest:|^panic:|^fatal error:`)

// A Transcript copies text from the guest to the log, whose size and rate the supervisor bounds.
type Transcript struct{ trouble atomic.Pointer[string] }

// Log returns when the text ends.
func (t *Transcript) Log(label string, text io.Reader) {
	for reader := bufio.NewReaderSize(text, maxLine); ; {
		line, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		if troubleSigns.Match(line) {
			t.trouble.CompareAndSwap(nil, new(string(line)))
		}
		logs.Stderr.Info(label, logs.String("line", string(line)))
	}
}

// Trouble returns the first line that looked like a crash, for a user whose VM's log goes with it.
func (t *Transcript) Trouble() string {
	if line := t.trouble.Load(); line != nil {
		return *line
	}
	return ""
}
