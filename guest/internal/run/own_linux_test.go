package run

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAStopSignalIsReadAsDockerDoes(t *testing.T) {
	for text, want := range map[string]syscall.Signal{
		"": 0, "SIGQUIT": 3, "int": 2, "9": 9, "SIGRTMIN+3": 37, "RTMIN": 34, "SIGRTMAX-1": 63, "65": 0, "NONE": 0,
	} {
		assert.Equal(t, want, parseSignal(text), text)
	}
}
