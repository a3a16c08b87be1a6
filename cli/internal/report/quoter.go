package report

import (
	"fmt"
	"os"
)

// maxQuoted bounds a line of a guest's.
const maxQuoted = 1024

// A Quoter shows a guest's output on stderr, escaped and indented.
type Quoter struct{ line []byte }

func (q *Quoter) Write(data []byte) (int, error) {
	for _, b := range data {
		if b != '\n' && b != '\r' {
			q.line = append(q.line, b)
		}
		if b == '\n' || b == '\r' || len(q.line) == maxQuoted {
			q.Flush()
		}
	}
	return len(data), nil
}

// Flush shows a line that has not been ended.
func (q *Quoter) Flush() {
	if len(q.line) > 0 {
		fmt.Fprintln(os.Stderr, "  "+Escape(string(q.line)))
	}
	q.line = q.line[:0]
}
