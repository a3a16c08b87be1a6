package boot

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAnInitIsProcessOneUnasked(t *testing.T) {
	entrypoint := []string{"entrypoint.sh"}
	for command, want := range map[string]bool{
		"/sbin/init": true, "init": true, "/init sh": true, "/usr/bin/systemd": true, "entrypoint.sh /sbin/init": true,
		"./init": false, "/src/scripts/init": false, "cat /sbin/init": false, "git init": false, "sh": false,
	} {
		assert.Equal(t, want, isInit(strings.Fields(command), entrypoint), command)
	}
}
