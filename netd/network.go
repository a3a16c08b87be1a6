package main

import (
	"errors"
	"io"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"quoll/internal/audit"
	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/mux"
	"quoll/internal/ipc/rights"
	"quoll/internal/membudget"
	"quoll/internal/policy/grant"
	"quoll/netd/internal/names"
	"quoll/netd/internal/nic"
	"quoll/netd/internal/proxy"
	"quoll/netd/internal/relay"
	"quoll/schemas/settings"
)

const (
	// queryBuffer holds a burst of queries until each can be answered or refused.
	queryBuffer = 1 << 20

	// queryBacklog bounds the DNS connections that wait their turn, and streamBuffer what each can send meanwhile.
	queryBacklog, streamBuffer = 64, 8 << 10
)

// surroundings are all that netd touches.
type surroundings struct {
	nic         io.ReadWriter
	credd       *mux.Session
	ports       *rights.Handoff
	broker      *relay.Broker
	host        func() (names.Host, error)
	record      func(audit.Event)
	connect     proxy.Dial
	ask         proxy.Dial // connects to a resolver
	dialTimeout time.Duration
	clock       tcpip.Clock // nil is the real one
	memory      int64       // the whole process's budget, or 0 for none
}

// A network is netd's parts, put together.
type network struct {
	surroundings
	config   settings.Netd
	device   *nic.NIC
	resolver *names.Resolver
	relay    *relay.Relay
}

func newNetwork(config settings.Netd, s surroundings) (*network, error) {
	device, deviceErr := nic.New(s.nic, s.clock)
	proxies, proxiesErr := proxy.NewChooser(config.Proxies, s.connect)
	if err := errors.Join(deviceErr, proxiesErr); err != nil {
		return nil, err
	}
	resolver := names.NewResolver(s.host, s.ask)
	n := &network{s, config, device, resolver, &relay.Relay{
		Book: &names.Book{}, Credd: s.credd,
		Dialer: &relay.Dialer{
			Grants: &relay.Grants{}, Proxies: proxies, Connect: s.connect, LookUp: resolver.LookUp, Record: s.record, Timeout: s.dialTimeout,
		},
	}}
	n.relay.Attach(device.Stack)
	if s.memory > 0 {
		n.relay.Budget = membudget.New(s.memory, n.relay.Shed)
	}
	return n, n.change(settings.NetdChange{Policy: config.Policy})
}

// change returns once the new grants are in force.
func (n *network) change(change settings.NetdChange) error {
	policy, err := grant.NewPolicy(change.Policy.Grants, change.Policy.Pins)
	if err != nil {
		return err
	}
	for _, name := range policy.Names() {
		n.relay.Book.Address(name) // The guest may have kept these from an earlier netd.
	}
	n.resolver.Refresh()
	n.relay.Set(policy, relay.Routes{Intercepted: change.Policy.Intercepted, Ruled: change.Policy.HostsWithRules, Ports: change.Policy.Ports})
	n.relay.Questions.Set(policy, change.Policy.Ask, change.Answers)
	return nil
}

// start serves in the background. The channel yields the first part to end, with nil if its peer has gone.
func (n *network) start() (<-chan error, error) {
	address := tcpip.FullAddress{Addr: nic.Gateway, Port: 53}
	datagrams, udpErr := listenUDP(n.device.Stack, address)
	streams, tcpErr := listenTCP(n.device.Stack, address)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		return nil, err
	}
	dialer := n.relay.Dialer
	dns := names.NewServer(n.relay.Book, n.resolver, dialer.Grants.Policy,
		func(name string) bool {
			return dialer.Proxies.For(name, 443) != nil || dialer.Proxies.For(name, 80) != nil
		},
		func(name string) { dialer.Deny(name, audit.ReasonNoGrant) })
	dns.Asking = n.relay.Questions.Asking
	discarded := func(reason string, count uint32) {
		n.record(audit.Event{Kind: audit.EventDiscard, Reason: reason, Count: count})
	}
	ended := make(chan error, 5)
	go func() { ended <- n.device.Run(n.relay.Budget, discarded) }()
	go func() { ended <- dns.ServeUDP(datagrams) }()
	go func() { ended <- dns.ServeTCP(streams) }()
	go func() { ended <- daemon.UnlessClosed(n.relay.ServeCredd()) }()
	if n.ports != nil {
		go func() { ended <- n.relay.ServePorts(n.ports, n.broker) }()
	}
	return ended, nil
}

func listenTCP(s *stack.Stack, address tcpip.FullAddress) (*gonet.TCPListener, error) {
	var queue waiter.Queue
	endpoint, failure := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure == nil {
		endpoint.SocketOptions().SetReceiveBufferSize(streamBuffer, true)
		endpoint.SocketOptions().SetSendBufferSize(streamBuffer, true)
		failure = endpoint.Bind(address)
	}
	if failure == nil {
		failure = endpoint.Listen(queryBacklog)
	}
	if failure != nil {
		return nil, errors.New(failure.String())
	}
	return gonet.NewTCPListener(s, &queue, endpoint), nil
}

func listenUDP(s *stack.Stack, address tcpip.FullAddress) (*gonet.UDPConn, error) {
	var queue waiter.Queue
	endpoint, failure := s.NewEndpoint(udp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure == nil {
		endpoint.SocketOptions().SetReceiveBufferSize(queryBuffer, true)
		failure = endpoint.Bind(address)
	}
	if failure != nil {
		return nil, errors.New(failure.String())
	}
	return gonet.NewUDPConn(&queue, endpoint), nil
}
