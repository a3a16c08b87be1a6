package journalstore

import (
	"errors"
	"path/filepath"
	"time"

	"quoll/internal/vmdir"
)

var (
	outputFormat = format[vmdir.OutputLine]{
		newest:    vmdir.OutputVersion,
		versionOf: func(line vmdir.OutputLine) int { return line.Version },
	}

	// Nothing depends on a log's format, so it has no version.
	logFormat = format[LogLine]{versionOf: func(LogLine) int { return 0 }}
)

// A LogLine is a line of a VM's log. One that a child of the supervisor wrote has an Entry if it was JSON, and
// otherwise a Text.
type LogLine struct {
	Time    time.Time `json:"time"`
	Process string    `json:"process"`
	Message string    `json:"message"`
	Text    string    `json:"text"`
	Error   string    `json:"error"`
	Entry   struct {
		Message string `json:"message"`
		Line    string `json:"line"`
		Error   string `json:"error"`
	} `json:"entry"`
}

// ReadOutput returns what a VM's own command has written past the cursor, and moves the cursor.
func ReadOutput(vmDir string, cursor *Cursor) ([]vmdir.OutputLine, error) {
	return outputFormat.read(filepath.Join(vmDir, vmdir.OutputName), cursor)
}

// ReadLog returns a VM's log past the cursor, and moves the cursor.
func ReadLog(vmDir string, cursor *Cursor) ([]LogLine, error) {
	path := filepath.Join(vmDir, vmdir.LogName)
	var kept []LogLine
	var keptErr error
	if cursor.file == nil {
		kept, keptErr = logFormat.read(path+vmdir.KeptSuffix, &Cursor{})
	}
	lines, err := logFormat.read(path, cursor)
	return append(kept, lines...), errors.Join(keptErr, err)
}
