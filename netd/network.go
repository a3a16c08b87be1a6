package main

import (
	"io"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"

	"quoll/internal/audit"
	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/mux"
	"quoll/internal/ipc/rights"
	"quoll/internal/membudget"
	"quoll/netd/internal/ask"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/guestsock"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/journal"
	"quoll/netd/internal/names"
	"quoll/netd/internal/nic"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/proxy"
	"quoll/netd/internal/pump"
	"quoll/netd/internal/relay"
	"quoll/schemas/settings"
)

const (
	// dnsUDPBuffer holds a burst of queries until each can be answered or refused.
	dnsUDPBuffer = 1 << 20

	// dnsBacklog bounds the DNS connections that wait to be served, and dnsTCPBuffer what each can send meanwhile.
	dnsBacklog, dnsTCPBuffer = 64, 8 << 10
)

// An environment is all that netd touches outside itself. Tests make their own.
type environment struct {
	nic    io.ReadWriter
	credd  *mux.Session
	record func(audit.Event)

	// ports is nil in a test that publishes none. The answers to the broker's dials come on it too.
	ports  *rights.Handoff
	broker *hostsock.Broker

	hostDNS      func() (names.HostConfig, error)
	dialResolver hostsock.DialFunc
	dialOrigin   hostsock.DialFunc
	dialTimeout  time.Duration

	clock       tcpip.Clock // nil is the real one
	memoryLimit int64       // for the whole process, or 0 for none
}

// A network is netd's parts, put together. They all read the policy from the one enforcer.
type network struct {
	env       environment
	enforcer  *policy.Enforcer
	questions *ask.Questions
	fakeIPs   *names.FakeIPTable
	resolver  *names.Resolver
	dns       *names.Server
	device    *nic.NIC
	relay     *relay.Relay
	budget    *membudget.Budget
}

func newNetwork(config settings.Netd, env environment) (*network, error) {
	device, err := nic.New(env.nic, env.clock)
	if err != nil {
		return nil, err
	}
	proxies, err := proxy.NewChooser(config.Proxies, env.dialOrigin)
	if err != nil {
		return nil, err
	}
	events := &journal.Writer{Record: env.record}
	n := &network{
		env:      env,
		enforcer: policy.NewEnforcer(),
		fakeIPs:  &names.FakeIPTable{},
		resolver: names.NewResolver(env.hostDNS, env.dialResolver),
		device:   device,
	}
	n.questions = ask.New(n.enforcer, events)
	n.dns = names.NewServer(n.enforcer, n.fakeIPs, n.resolver, proxies, events)
	n.relay = &relay.Relay{
		Policy:    n.enforcer,
		Questions: n.questions,
		FakeIPs:   n.fakeIPs,
		Pumps:     &pump.Tracker{},
		Journal:   events,
		Credd:     env.credd,
		Dialer: &dial.Dialer{
			Policy:   n.enforcer,
			Proxies:  proxies,
			Resolver: n.resolver,
			Connect:  env.dialOrigin,
			Journal:  events,
			Timeout:  env.dialTimeout,
		},
	}
	n.relay.Attach(device.Stack)
	//guard:netd-memory-budget
	if env.memoryLimit > 0 {
		n.budget = membudget.New(env.memoryLimit, n.relay.Shed)
		n.relay.Pumps.Budget = n.budget
	}
	return n, n.change(settings.NetdChange{Policy: config.Policy})
}

// change returns once the new policy is in force.
func (n *network) change(change settings.NetdChange) error {
	next, err := policy.New(change.Policy)
	if err != nil {
		return err
	}
	for _, name := range next.Granted.Names() {
		n.fakeIPs.Address(name) // The guest may have kept these from an earlier netd.
	}
	n.resolver.Refresh()
	n.enforcer.Set(next)
	n.questions.Settle(change.Answers)
	return nil
}

// start serves in the background. The channel yields the first part to end, with nil if its peer has gone.
func (n *network) start() (<-chan error, error) {
	dnsAddress := tcpip.FullAddress{Addr: nic.Gateway, Port: 53}
	dnsUDP, err := guestsock.ListenUDP(n.device.Stack, dnsAddress, dnsUDPBuffer)
	if err != nil {
		return nil, err
	}
	dnsTCP, err := guestsock.ListenTCP(n.device.Stack, dnsAddress, dnsBacklog, dnsTCPBuffer)
	if err != nil {
		return nil, err
	}
	parts := []func() error{
		func() error { return daemon.UnlessClosed(n.device.Run(n.budget, n.recordDiscards)) },
		func() error { return n.dns.ServeUDP(dnsUDP) },
		func() error { return n.dns.ServeTCP(dnsTCP) },
		func() error { return daemon.UnlessClosed(n.relay.ServeCredd()) },
	}
	if n.env.ports != nil {
		parts = append(parts, func() error { return n.relay.ServePorts(n.env.ports, n.env.broker) })
	}
	ended := make(chan error, len(parts))
	for _, serve := range parts {
		go func() { ended <- serve() }()
	}
	return ended, nil
}

func (n *network) recordDiscards(reason string, count uint32) {
	n.env.record(audit.Event{Kind: audit.EventDiscard, Reason: reason, Count: count})
}
