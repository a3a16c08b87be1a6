package plan

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/internal/install"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

var testHost = Host{Install: install.At("/opt/quoll")}

func planVM(t *testing.T, vm VM) Plan {
	t.Helper()
	if vm.Spec.Hypervisor == "" {
		vm.Spec.Hypervisor = settings.QEMU
	}
	vm.HypervisorPath = "/usr/bin/hypervisor"
	planned, err := ForVM(testHost, vm)
	require.NoError(t, err)
	return planned
}

func settingsOf(t *testing.T, planned Plan, role string) []byte {
	t.Helper()
	for _, program := range planned.Message.Programs {
		if program.Role == role {
			return program.Settings
		}
	}
	require.FailNow(t, "no program has the role "+role)
	return nil
}

func fileNames(planned Plan, role string) []string {
	var names []string
	for _, file := range planned.Files {
		if file.Role == role {
			names = append(names, file.Name)
		}
	}
	return names
}

func TestEachProgramHasTheJailOfItsRole(t *testing.T) {
	for hypervisor, want := range map[string][]string{
		settings.QEMU:            {"qemu", "vmmd", "fsd", "netd", "credd"},
		settings.CloudHypervisor: {"cloud-hypervisor", "vmmd-vhost", "fsd", "netd", "credd"},
	} {
		planned := planVM(t, VM{Spec: config.Spec{Hypervisor: hypervisor}})
		require.Len(t, planned.Message.Programs, len(want))
		for i, program := range planned.Message.Programs {
			assert.Contains(t, program.Jail.Policy, want[i])
			assert.NotEmpty(t, program.Jail.Digest, program.Role)
		}
		assert.Empty(t, planned.Message.Floor, "a VM with no grant reaches nothing")
	}
}

func TestOnlyAnRWShareIsOpenedForWriting(t *testing.T) {
	for mode, want := range map[string][]string{
		"rw":          {"share-rw", "share-rw", "share-rw", "window"},
		"ro":          {"share-ro", "window"},
		config.Review: {"share-ro", "share-rw", "window"},
		config.Tmp:    {"share-ro", "share-rw", "window"},
		config.Clone:  {"window"},
	} {
		spec := config.Spec{Shares: []config.Share{{Host: "/project", Guest: "/work", Mode: mode}}}
		assert.Equal(t, want, fileNames(planVM(t, VM{Spec: spec}), planschema.Fsd), mode)
	}
}

func TestFsdIsToldWhatToProtectAndNoHostPath(t *testing.T) {
	spec := config.Spec{
		Shares: []config.Share{
			{Host: "/project", Guest: "/work", Mode: "rw"},
			{Host: "/project/docs", Guest: "/docs", Mode: "ro"},
		},
		Withheld: []string{"/project/.env", "/other/.env"},
	}
	planned := planVM(t, VM{Spec: spec, Protection: Protection{Redirects: []string{"/project/tools/hooks"}}})
	message := settingsOf(t, planned, planschema.Fsd)
	assert.NotContains(t, string(message), "project")
	fsd, err := settings.FsdCodec.Unmarshal(message)
	require.NoError(t, err)
	assert.Equal(t, []string{"/.env"}, fsd.Shares[0].Hide)
	assert.Equal(t, []string{"/tools/hooks"}, fsd.Shares[0].Protect)
	assert.Equal(t, []string{"/docs"}, fsd.Shares[0].Inner)
}

func TestATemplateIsSavedWithNoDisk(t *testing.T) {
	planned := planVM(t, VM{Spec: config.Spec{Volumes: make([]config.Volume, 1)}, Template: settings.Template_save})
	assert.Equal(t, []string{"kernel", "initramfs"}, fileNames(planned, planschema.Hypervisor))
	assert.Equal(t, []string{"template"}, fileNames(planned, planschema.Vmmd))
}

func TestAHypervisorThatReopensDisksGetsAReadOnlyVolumeByThatName(t *testing.T) {
	spec := config.Spec{Hypervisor: settings.CloudHypervisor, Volumes: []config.Volume{{ReadOnly: true}, {}}}
	names := fileNames(planVM(t, VM{Spec: spec}), planschema.Hypervisor)
	assert.Equal(t, []string{"kernel", "initramfs", "modules", "image", "disk", "volume-ro", "volume"}, names)
}

func TestOnlyCreddIsToldAKey(t *testing.T) {
	const value = "made-up-value"
	spec := config.Spec{Secrets: []config.Secret{{Name: "KEY", Origin: "api.example.com:443"}}}
	keys, err := NewKeys(spec, KeySources{Values: map[string]string{"KEY": value}})
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprint(keys.Placeholders), value)
	for _, program := range planVM(t, VM{Spec: spec, Keys: keys}).Message.Programs {
		isCredd := program.Role == planschema.Credd
		assert.Equal(t, isCredd, bytes.Contains(program.Settings, []byte(value)), program.Role)
		assert.Equal(t, isCredd, bytes.Contains(program.Settings, keys.credd.CAKey), program.Role)
	}
}

func TestEachCASignsOnlyForTheOriginsThatWereNew(t *testing.T) {
	spec := config.Spec{Secrets: []config.Secret{{Name: "A", Origin: "a.example.com:443"}}}
	first, err := NewKeys(spec, KeySources{})
	require.NoError(t, err)
	unchanged, err := NewKeys(spec, KeySources{Running: &first.Trust})
	require.NoError(t, err)
	assert.Empty(t, unchanged.credd.CAKey)
	assert.Equal(t, first.Trust, unchanged.Trust)

	spec.Secrets = append(spec.Secrets, config.Secret{Name: "B", Origin: "b.example.com:443"})
	second, err := NewKeys(spec, KeySources{Running: &first.Trust})
	require.NoError(t, err)
	ca, err := x509.ParseCertificate(second.credd.CACertificate)
	require.NoError(t, err)
	assert.Equal(t, []string{"b.example.com"}, ca.PermittedDNSDomains)
	assert.Equal(t, "[0.0.0.0/32]", fmt.Sprint(ca.PermittedIPRanges))
	assert.True(t, bytes.HasPrefix(second.Trust.Certificates, first.Trust.Certificates))
}

func TestTheAllowListHasAProxyOnlyIfAGrantCouldNeedIt(t *testing.T) {
	proxies := []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:3128")}
	for grant, needed := range map[string]bool{
		"example.com": true, "203.0.113.1:22": true, "host:80": false, "example.com:123/udp": false,
	} {
		allowed, err := AllowList(config.Spec{Allow: []string{grant}}, proxies)
		require.NoError(t, err)
		assert.Equal(t, needed, allowed[len(allowed)-1] == planschema.Reach{Prefix: "10.0.0.1/32", Port: 3128}, grant)
	}
}

func TestALiveChangeGivesNetdThePolicyOfAStart(t *testing.T) {
	spec := config.Spec{Allow: []string{"example.com"}, Ask: true, Never: []string{"example.org:443"}}
	network := Network{Sockets: []config.Port{{Guest: 80}}}
	planned := planVM(t, VM{Spec: spec, Network: network})
	atStart, err := settings.NetdCodec.Unmarshal(settingsOf(t, planned, planschema.Netd))
	require.NoError(t, err)

	change, err := NetdChange(spec, network, []settings.Answer{{Target: "10.0.0.1:22", Allow: true}})
	require.NoError(t, err)
	live, err := settings.NetdChangeCodec.Unmarshal(change.Settings)
	require.NoError(t, err)
	assert.Equal(t, atStart.Policy, live.Policy)
	assert.Contains(t, change.Floor, planschema.Reach{Prefix: "10.0.0.1/32", Port: 22})
}

func TestFsdGetsNoDirectoryForASingleFile(t *testing.T) {
	spec := config.Spec{Shares: []config.Share{
		{Host: "/project/tool.ini", Guest: "/etc/tool.ini", Mode: "rw", File: true},
		{Host: "/data", Guest: "/data", Mode: "ro"},
	}}
	planned := planVM(t, VM{Spec: spec})
	assert.Equal(t, []string{"share-ro", "file-folder", "window"}, fileNames(planned, planschema.Fsd))
	assert.Equal(t, []planschema.SharedFile{{Name: "tool.ini", Writable: true}}, planned.Message.SharedFiles)
}
