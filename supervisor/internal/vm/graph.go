// Package vm runs one VM's processes: it wires, spawns and restarts them, and answers them and
// the quoll command. It trusts its plan, and none of its children.
package vm

import (
	"quoll/internal/audit"
	"quoll/schemas/plan"
)

const (
	supervisor = plan.Supervisor
	vmmd       = plan.Vmmd
	hypervisor = plan.Hypervisor
	netd       = plan.Netd
	fsd        = plan.Fsd
	credd      = plan.Credd
)

// A process is a row of the process table.
type process struct {
	// restart lists who is started again when this process dies. If nobody is, the VM ends.
	restart []string

	// diesWithUs is false for those that see the guest through its shutdown if the supervisor dies.
	diesWithUs bool

	// events are the kinds of journal line that the process may add.
	events []string
}

var processes = map[string]process{
	vmmd:       {events: []string{audit.EventExec}},
	hypervisor: {},
	fsd:        {restart: []string{fsd}, events: []string{audit.EventDeny}},
	netd:       {restart: []string{netd, credd}, diesWithUs: true, events: []string{audit.EventConnect, audit.EventDeny, audit.EventAsk, audit.EventDiscard}},
	credd:      {restart: []string{netd, credd}, diesWithUs: true, events: []string{audit.EventSecret, audit.EventMask, audit.EventDeny}},
}

// daemons are started in this order. The hypervisor is started when vmmd asks.
var daemons = []string{vmmd, fsd, netd, credd}

// A link is a socketpair. Each process knows its end by the link's name.
type link struct {
	name, first, second string
	// datagrams: it keeps messages apart. The others are streams.
	datagrams bool

	// dialled, if set: the first process gets its end when it connects to the link's name, or to this one.
	dialled string
	// nicAt, if set, is the process that must have the NIC for the link to exist.
	nicAt string
	// kept: the supervisor holds the second process's end, unread, for its successor.
	kept bool
}

// links is the whole process graph. Two processes with no row here cannot talk.
var links = []link{
	{name: "supervisor", first: supervisor, second: vmmd},
	{name: "supervisor", first: supervisor, second: netd},
	{name: "supervisor", first: supervisor, second: fsd},
	{name: "supervisor", first: supervisor, second: credd},
	{name: "clients", first: supervisor, second: vmmd, datagrams: true},           // exec connections, by SCM_RIGHTS
	{name: "output", first: supervisor, second: vmmd},                             // lines for the file that `quoll logs` reads
	{name: "ports", first: supervisor, second: netd, datagrams: true, kept: true}, // what comes to published ports
	{name: "intercept", first: netd, second: credd},                               // TLS bytes, both ways
	{name: "monitor", first: hypervisor, second: vmmd},
	{name: "console", first: hypervisor, second: vmmd},
	{name: "agent", first: hypervisor, second: vmmd, dialled: "wire_1"}, // as Cloud Hypervisor names vsock port 1
	{name: "files", first: hypervisor, second: fsd, dialled: "wire_2"},
	{name: "saving", first: hypervisor, second: vmmd, dialled: "saving"}, // a template; vmmd of any other VM closes it
	{name: "nic", first: hypervisor, second: netd, datagrams: true, kept: true, nicAt: hypervisor},
	{name: "nic", first: vmmd, second: netd, datagrams: true, kept: true, nicAt: vmmd},
	{name: "vhost", first: hypervisor, second: vmmd, dialled: "vhost", nicAt: vmmd}, // guest RAM, by SCM_RIGHTS
}
