package vm

import (
	"quoll/internal/audit"
	"quoll/schemas/plan"
)

// The roles of a VM's processes.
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

	// diesWithSupervisor is false for those that see the guest through its shutdown if the supervisor dies.
	diesWithSupervisor bool

	// events are the kinds of journal line that the process may add.
	events []string
}

var processes = map[string]process{
	vmmd:       {events: []string{audit.EventExec}},
	hypervisor: {},
	fsd:        {restart: []string{fsd}, events: []string{audit.EventDeny, audit.EventHold}},
	netd: {
		restart:            []string{netd, credd},
		diesWithSupervisor: true,
		events:             []string{audit.EventConnect, audit.EventDeny, audit.EventAsk, audit.EventDiscard},
	},
	credd: {
		restart:            []string{netd, credd},
		diesWithSupervisor: true,
		events: []string{
			audit.EventSecret, audit.EventMask, audit.EventDeny, audit.EventModel, audit.EventTool, audit.EventRejected,
		},
	},
}

// daemons are started in this order. The hypervisor is started when vmmd asks, which the rest wait for.
var daemons = []string{vmmd, fsd, netd, credd}

// An edge is a link between two processes, made of a socketpair. Each process knows its end by the edge's name.
type edge struct {
	name          string
	first, second string

	// datagrams says that the link keeps messages apart. The others are streams.
	datagrams bool

	// dialName, if set, says that the first process does not start with its end. It gets that end when it
	// connects to dialName, or to the edge's name.
	dialName string

	// ifNICAt, if set, is the process that must have the NIC for the link to exist.
	ifNICAt string

	// kept says that the supervisor holds a copy of the second process's end, unread, for that one's successor.
	kept bool
}

// graph is the whole process graph. Two processes with no row here cannot talk.
var graph = []edge{
	// control.capnp.
	{name: "supervisor", first: supervisor, second: vmmd},
	{name: "supervisor", first: supervisor, second: netd},
	{name: "supervisor", first: supervisor, second: fsd},
	{name: "supervisor", first: supervisor, second: credd},

	// handoff.capnp: exec connections, and what comes to published ports.
	{name: "clients", first: supervisor, second: vmmd, datagrams: true},
	{name: "ports", first: supervisor, second: netd, datagrams: true, kept: true},

	// output.capnp: what `quoll logs` prints.
	{name: "output", first: supervisor, second: vmmd},

	// intercept.capnp: TLS bytes, both ways.
	{name: "intercept", first: netd, second: credd},

	// agent.capnp and files.capnp. Cloud Hypervisor connects to wire_N for vsock port N.
	{name: "agent", first: hypervisor, second: vmmd, dialName: "wire_1"},
	{name: "files", first: hypervisor, second: fsd, dialName: "wire_2"},

	// The hypervisor's own formats. "saving" carries a template, and the vmmd of any other VM closes it.
	{name: "monitor", first: hypervisor, second: vmmd},
	{name: "console", first: hypervisor, second: vmmd},
	{name: "saving", first: hypervisor, second: vmmd, dialName: "saving"},

	// Ethernet frames, and vhost-user, which passes the guest's RAM to vmmd.
	{name: "nic", first: hypervisor, second: netd, datagrams: true, kept: true, ifNICAt: hypervisor},
	{name: "nic", first: vmmd, second: netd, datagrams: true, kept: true, ifNICAt: vmmd},
	{name: "vhost", first: hypervisor, second: vmmd, dialName: "vhost", ifNICAt: vmmd},
}
