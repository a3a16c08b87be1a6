package vm

import (
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"capnproto.org/go/capnp/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/ipc/link"
	"quoll/schemas/control"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/child"
)

// connectAs returns the capability that a child with that role holds, of a VM in which nothing runs.
func connectAs(t *testing.T, role string) (capnp.Client, *VM) {
	t.Helper()
	p := &plan.Plan{
		Folder:   t.TempDir(),
		Journal:  filepath.Join(t.TempDir(), "journal"),
		Programs: []plan.Program{{Role: hypervisor}},
	}
	v, err := New(p)
	require.NoError(t, err)
	near, far := net.Pipe()
	link.Serve(far, parentServer{child.New(p, plan.Program{Role: role}), v}.capability())
	conn := link.Connect(near)
	t.Cleanup(func() { _ = conn.Close() })
	client := conn.Bootstrap(t.Context())
	require.NoError(t, client.Resolve(t.Context()))
	return client, v
}

func TestAChildRecordsOnlyItsOwnKindsOfEvent(t *testing.T) {
	client, v := connectAs(t, netd)
	for _, kind := range []string{audit.EventDeny, audit.EventStop, audit.EventSecret} {
		future, release := control.Parent(client).Record(t.Context(), func(p control.Parent_record_Params) error {
			event, err := p.NewEvent()
			if err != nil {
				return err
			}
			return event.SetKind(kind)
		})
		_, err := future.Struct()
		assert.Equal(t, kind == audit.EventDeny, err == nil, kind)
		release()
	}
	journal, err := os.ReadFile(v.plan.Journal)
	require.NoError(t, err)
	assert.Regexp(t, `^{[^\n]*"source":"netd","event":"deny"}\n$`, string(journal))
}

func TestOnlyVmmdMaySpawnTheHypervisorAndOnlyOnce(t *testing.T) {
	for role, want := range map[string]string{
		vmmd:  "cannot start hypervisor in its jail",
		netd:  "unimplemented",
		fsd:   "unimplemented",
		credd: "unimplemented",
	} {
		client, v := connectAs(t, role)
		future, release := control.VmmdParent(client).SpawnHypervisor(t.Context(), nil)
		_, err := future.Struct()
		assert.ErrorContains(t, err, want, role) // The plan has no launcher, so vmmd's gets only as far as trying.
		assert.Equal(t, role == vmmd, v.lifeline == nil, role)
		release()
	}
	_, v := connectAs(t, vmmd)
	require.ErrorContains(t, v.spawn(hypervisor, nil), "in its jail")
	assert.ErrorContains(t, v.spawn(hypervisor, nil), "cannot be started now")
}

func TestAWireIsGivenOnlyToItsHolderAndOnlyOnce(t *testing.T) {
	_, v := connectAs(t, vmmd)
	ask := func(role, name string, connects ...string) bool {
		asker := child.New(v.plan, plan.Program{Role: role, Jail: plan.Jail{Connects: connects}})
		wire := jailHandler{child: asker, vm: v}.TakeWire(name)
		return wire.Close() == nil
	}
	assert.False(t, ask(hypervisor, "agent"), "its policy must list it")
	assert.False(t, ask(netd, "agent", "agent"))
	assert.False(t, ask(hypervisor, "monitor", "monitor"))
	assert.False(t, ask(hypervisor, "", "agent", "monitor"), "an abstract socket's name reads as empty")
	assert.False(t, ask(hypervisor, "vhost", "vhost"), "this VM has no such link")
	assert.False(t, ask(hypervisor, "wire_2", "agent"))
	assert.True(t, ask(hypervisor, "agent", "agent"))
	assert.False(t, ask(hypervisor, "wire_1", "agent"))
	assert.False(t, ask(hypervisor, "agent", "agent"))
}

func TestAPeerIsKnownByItsUID(t *testing.T) {
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	require.NoError(t, err)
	defer syscall.Close(near)
	defer syscall.Close(far)
	assert.True(t, peerHasUID(near, os.Geteuid()))
	assert.False(t, peerHasUID(near, os.Geteuid()+1))
}
