package cloudhypervisor

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

func TestItNeitherNestsNorGuessesNorUsesTAP(t *testing.T) {
	args := arguments(settings.Vmmd{
		CPUs:            2,
		VolumesReadOnly: []bool{true, false, true},
		Descriptors:     []settings.Descriptor{{Name: "volume", Number: 10}, {Name: "volume-ro", Number: 30}},
	})
	line := strings.Join(args, " ")
	assert.Contains(t, line, "--cpus boot=2,nested=off ")
	assert.Contains(t, line, "--net vhost_user=true,")
	assert.Contains(t, line, "--seccomp true ")
	assert.NotRegexp(t, "tap|api-socket", line)
	disks := args[slices.Index(args, "--disk")+1:]
	for _, disk := range disks {
		assert.Contains(t, disk, ",image_type=raw,")
	}
	const volumes = `/30,.*volume0,.*readonly=true .*/10,.*volume1,.*readonly=false .*/31,.*volume2,.*readonly=true$`
	assert.Regexp(t, volumes, strings.Join(disks, " "))
}

func FuzzEvents(f *testing.F) {
	f.Add(`{"source": "vm", "event": "booted"}` + "\n\n" +
		`{"source": "vm", "event": "shutdown", "properties": null}`)
	f.Add(`{"source": "vm", "event": "shutdown"}`)
	f.Fuzz(func(t *testing.T, events string) {
		end := Driver{Monitor: strings.NewReader(events)}.Wait()
		if end == hypervisor.PoweredOff && !strings.Contains(events, `\`) {
			assert.Contains(t, events, "booted")
		}
	})
}
