package report

import (
	"fmt"
	"os"
)

// maxQuotedLine bounds the memory that a guest can fill by never ending a line. A longer line is broken.
const maxQuotedLine = 1024

// Quoter shows a guest's output on stderr, escaped and indented.
type Quoter struct{ line []byte }

// Write prints each line that data completes. It never fails.
func (q *Quoter) Write(data []byte) (int, error) {
	for _, b := range data {
		endsLine := b == '\n' || b == '\r'
		if !endsLine {
			q.line = append(q.line, b)
		}
		if endsLine || len(q.line) == maxQuotedLine {
			q.Flush()
		}
	}
	return len(data), nil
}

// Flush prints the line so far, even though it has not ended.
func (q *Quoter) Flush() {
	if len(q.line) > 0 {
		fmt.Fprintln(os.Stderr, "  "+Escape(string(q.line)))
	}
	q.line = q.line[:0]
}
