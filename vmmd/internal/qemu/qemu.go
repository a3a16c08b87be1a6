// Package qemu runs the guest in QEMU's microvm machine, or for arm64 its virt machine.
// It does not trust what QEMU says.
package qemu

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/logs"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// QEMU is the hypervisor.Hypervisor for QEMU. It is a Saver and a Resumer too.
type QEMU struct {
	config  settings.Vmmd
	spawn   hypervisor.Spawn
	monitor *monitor
	agent   io.ReadWriteCloser
}

// New returns a driver that has started nothing. It takes vmmd's ends of the monitor's and the agent's links.
func New(config settings.Vmmd, spawn hypervisor.Spawn, monitor io.ReadWriter, agent io.ReadWriteCloser) *QEMU {
	return &QEMU{config: config, spawn: spawn, monitor: newMonitor(monitor), agent: agent}
}

// Boot starts QEMU paused, checks its NIC and adds the wires. Only then does it let the guest run.
func (q *QEMU) Boot() (io.ReadWriteCloser, error) {
	if err := q.spawn(arguments(q.config)); err != nil {
		return nil, err
	}
	v, err := q.greet()
	if err != nil {
		return nil, err
	}
	logs.Stderr.Phase("QEMU has answered")
	if err := q.checkNIC(); err != nil {
		return nil, err
	}
	for _, name := range []string{agentwire.AgentPort, agentwire.FilesPort} {
		if err := q.addWire(name, v); err != nil {
			return nil, err
		}
	}
	logs.Stderr.Phase("NIC checked, wires added")
	if q.config.Template == settings.Template_restore {
		if err := q.restore(); err != nil {
			return nil, err
		}
		logs.Stderr.Phase("template restored")
	}
	return q.agent, execute(q.monitor, "cont", noArguments{})
}

// greet reads QEMU's greeting, refuses a version that is too old, and readies the monitor for commands.
func (q *QEMU) greet() (version, error) {
	greeting, err := q.monitor.read()
	if err != nil {
		return version{}, err
	}
	v := greeting.QMP.Version.QEMU
	if !v.atLeast(7, 2) {
		return version{}, fmt.Errorf("this is QEMU %d.%d; install 7.2 or later", v.Major, v.Minor)
	}
	return v, execute(q.monitor, "qmp_capabilities", noArguments{})
}

// checkNIC asks what the NIC really offers, so that a QEMU with more features fails closed.
func (q *QEMU) checkNIC() error {
	nic := pathArgument{Path: "/machine/peripheral/nic"}
	status, err := query[virtioStatus](q.monitor, "x-query-virtio-status", nic)
	if err != nil {
		return err
	}
	var offered []string
	for _, feature := range slices.Concat(status.Offered.Device, status.Offered.Transport) {
		name, _, _ := strings.Cut(feature, ":")
		offered = append(offered, name)
	}
	if status.Offered.Unknown != 0 || status.Offered.UnknownHigh != 0 {
		offered = append(offered, fmt.Sprintf("0x%x%016x", status.Offered.UnknownHigh, status.Offered.Unknown))
	}
	if !slices.Equal(offered, []string{"VIRTIO_NET_F_MAC", "VIRTIO_F_VERSION_1"}) {
		list := strings.Join(offered, ", ")
		return fmt.Errorf("this QEMU's NIC offers %s, and Quoll allows only MAC and VERSION_1", list)
	}
	return nil
}

// addWire adds a port whose socket QEMU gets by connecting to its name, and for fsd again if it is closed.
func (q *QEMU) addWire(name string, v version) error {
	socket := socketBackend{Addr: variant[pathArgument]{Type: "unix", Data: pathArgument{Path: name}}}
	switch {
	case name == agentwire.AgentPort:
		// A socket that reconnects makes its first connection in the background. A guest that was restored before
		// then would find the port closed.
	case v.atLeast(9, 2):
		socket.ReconnectMS = 1000
	default:
		socket.Reconnect = 1
	}
	device := chardev{ID: name, Backend: variant[socketBackend]{Type: "socket", Data: socket}}
	if err := execute(q.monitor, "chardev-add", device); err != nil {
		return err
	}
	return execute(q.monitor, "device_add", serialPort{Driver: "virtserialport", Chardev: name, Name: name})
}

// Wait reads QEMU's events until it exits, or until it pauses the guest.
func (q *QEMU) Wait() hypervisor.End {
	end := hypervisor.Vanished
	for {
		msg, err := q.monitor.read()
		switch {
		case err != nil:
			return end
		case msg.Event == "SHUTDOWN" && msg.Data.Reason == "guest-shutdown":
			end = hypervisor.PoweredOff
		case msg.Event == "SHUTDOWN" && msg.Data.Reason == "guest-reset":
			end = hypervisor.Reset
		case msg.Event == "STOP" && end == hypervisor.Vanished:
			if err := send(q.monitor, "query-status", noArguments{}); err != nil {
				return end
			}
		case msg.Return != nil && end == hypervisor.Vanished:
			switch runState(msg.Return) {
			case "", "running":
			case "io-error":
				return hypervisor.Paused
			default:
				return end // We never pause it, so the accelerator has given up on this guest.
			}
		}
	}
}

// runState returns what an answer to query-status says, and nothing for any other answer.
func runState(answer json.RawMessage) string {
	var state statusAnswer
	if json.Unmarshal(answer, &state) != nil {
		return ""
	}
	return state.Status
}

// Resume lets a paused guest go on. Wait reads the answer.
func (q *QEMU) Resume() error { return send(q.monitor, "cont", noArguments{}) }
