// Package qemu runs the guest in QEMU's microvm machine, or for arm64 its virt machine.
package qemu

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"quoll/internal/ipc/agentwire"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// QEMU is a hypervisor.Hypervisor.
type QEMU struct {
	machine settings.Vmmd
	spawn   hypervisor.Spawn
	monitor *monitor
	agent   io.ReadWriteCloser
}

// New takes vmmd's ends of the monitor's and the agent's links.
func New(machine settings.Vmmd, spawn hypervisor.Spawn, monitor io.ReadWriter, agent io.ReadWriteCloser) *QEMU {
	return &QEMU{machine, spawn, newMonitor(monitor), agent}
}

// Boot implements hypervisor.Hypervisor.
func (q *QEMU) Boot() (io.ReadWriteCloser, error) {
	if err := q.spawn(arguments(q.machine)); err != nil {
		return nil, err
	}
	v, err := q.greet()
	if err != nil {
		return nil, err
	}
	if err := q.checkNIC(); err != nil {
		return nil, err
	}
	for _, name := range []string{agentwire.AgentPort, agentwire.FilesPort} {
		if err := q.addWire(name, v); err != nil {
			return nil, err
		}
	}
	if q.machine.Template == settings.Template_restore {
		if err := q.restore(); err != nil {
			return nil, err
		}
	}
	_, err = execute(q.monitor, "cont", struct{}{})
	return q.agent, err
}

func (q *QEMU) greet() (version, error) {
	greeting, err := q.monitor.read()
	v := greeting.QMP.Version.QEMU
	if err == nil && !v.atLeast(7, 2) {
		err = fmt.Errorf("this is QEMU %d.%d; install 7.2 or later", v.Major, v.Minor)
	}
	if err == nil {
		_, err = execute(q.monitor, "qmp_capabilities", struct{}{})
	}
	return v, err
}

// checkNIC asks what the NIC really offers, so that a QEMU with more features fails closed.
func (q *QEMU) checkNIC() error {
	answer, err := execute(q.monitor, "x-query-virtio-status", struct {
		Path string `json:"path"`
	}{"/machine/peripheral/nic"})
	if err != nil {
		return err
	}
	var status struct {
		Offered struct {
			Device      []string `json:"dev-features"`
			Transport   []string `json:"transports"`
			Unknown     uint64   `json:"unknown-dev-features"`
			UnknownHigh uint64   `json:"unknown-dev-features2"`
		} `json:"host-features"`
	}
	if err := json.Unmarshal(answer, &status); err != nil {
		return err
	}
	var offered []string
	for _, feature := range slices.Concat(status.Offered.Device, status.Offered.Transport) {
		name, _, _ := strings.Cut(feature, ":")
		offered = append(offered, name)
	}
	if low, high := status.Offered.Unknown, status.Offered.UnknownHigh; low|high != 0 {
		offered = append(offered, fmt.Sprintf("0x%x%016x", high, low))
	}
	if !slices.Equal(offered, []string{"VIRTIO_NET_F_MAC", "VIRTIO_F_VERSION_1"}) {
		return fmt.Errorf("this QEMU's NIC offers %s, and Quoll allows only MAC and VERSION_1", strings.Join(offered, ", "))
	}
	return nil
}

// addWire adds a port whose socket QEMU gets by connecting to its name, and for fsd again if it is closed.
func (q *QEMU) addWire(name string, v version) error {
	var chardev struct {
		ID      string `json:"id"`
		Backend struct {
			Type string `json:"type"`
			Data struct {
				Addr struct {
					Type string `json:"type"`
					Data struct {
						Path string `json:"path"`
					} `json:"data"`
				} `json:"addr"`
				Server      bool `json:"server"`
				Reconnect   int  `json:"reconnect,omitempty"`
				ReconnectMS int  `json:"reconnect-ms,omitempty"`
			} `json:"data"`
		} `json:"backend"`
	}
	socket := &chardev.Backend.Data
	chardev.ID, chardev.Backend.Type, socket.Addr.Type, socket.Addr.Data.Path = name, "socket", "unix", name
	switch {
	case name == agentwire.AgentPort:
		// One that reconnects is first connected in the background, and a guest that was restored before that would find it closed.
	case v.atLeast(9, 2):
		socket.ReconnectMS = 1000
	default:
		socket.Reconnect = 1
	}
	if _, err := execute(q.monitor, "chardev-add", chardev); err != nil {
		return err
	}
	_, err := execute(q.monitor, "device_add", struct {
		Driver  string `json:"driver"`
		Chardev string `json:"chardev"`
		Name    string `json:"name"`
	}{"virtserialport", name, name})
	return err
}

// Wait implements hypervisor.Hypervisor.
func (q *QEMU) Wait() hypervisor.End {
	end := hypervisor.Vanished
	for {
		switch msg, err := q.monitor.read(); {
		case err != nil:
			return end
		case msg.Event == "SHUTDOWN" && msg.Data.Reason == "guest-shutdown":
			end = hypervisor.PoweredOff
		case msg.Event == "SHUTDOWN" && msg.Data.Reason == "guest-reset":
			end = hypervisor.Reset
		case msg.Event == "STOP" && end == hypervisor.Vanished:
			if send(q.monitor, "query-status", struct{}{}) != nil {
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
	var state struct{ Status string }
	if json.Unmarshal(answer, &state) != nil {
		return ""
	}
	return state.Status
}

// Resume implements hypervisor.Resumer.
func (q *QEMU) Resume() error { return send(q.monitor, "cont", struct{}{}) }
