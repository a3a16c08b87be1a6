package vmdir

import "time"

// OutputVersion is the version of an OutputLine.
const OutputVersion = 1

// An OutputLine is a piece of what a VM's own command wrote, as it is kept: one JSON object a line.
type OutputLine struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Stream  string    `json:"stream"` // "stdout" or "stderr"
	Data    []byte    `json:"data"`
}
