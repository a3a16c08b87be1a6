package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAReportHasNoPrivateNames(t *testing.T) {
	private := privateNames{dirs: []string{"", "/home/made up"}, names: []string{"workstation", "someone"}}
	for text, want := range map[string]string{
		"cannot open /dev/kvm: permission denied":             "cannot open /dev/kvm: permission denied",
		"open /home/made up/.local/share/quoll/base.img: EIO": "open .../base.img: EIO",
		"`/srv/client-project/bin/qemu` is in /home/made up":  "`.../qemu` is in .../HOME",
		"someone@workstation is not in policies/jails":        "NAME@NAME is not in policies/jails",
	} {
		assert.Equal(t, want, private.redact(text))
	}
}
