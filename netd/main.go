// Command netd is one guest's network: it ends the guest's frames, answers its DNS, and makes the
// connections that its grants allow. It trusts neither the guest nor any server.
package main

import (
	"context"
	"errors"
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"quoll/netd/internal/names"
	"quoll/netd/internal/nic"
	"quoll/netd/internal/relay"
	"quoll/policies/grant"
	"quoll/schemas/control"
	"quoll/schemas/daemon"
	"quoll/schemas/intercept"
	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/schemas/mux"
	"quoll/schemas/settings"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	supervisor, config, err := daemon.Connect(settings.NetdCodec)
	if err != nil {
		return err
	}
	policy, err := grant.NewPolicy(config.Grants, config.Pins)
	if err != nil {
		return err
	}
	device, err := nic.New(link.InheritedSocket("nic"))
	if err != nil {
		return err
	}
	book := &names.Book{}
	for _, name := range policy.Names() {
		book.Address(name) // The guest may have kept these from an earlier netd.
	}
	resolver := names.NewResolver(func(ctx context.Context) (names.Host, error) {
		return host(ctx, control.NetdParent(supervisor.Client))
	})
	dialer := &relay.Dialer{Policy: policy, LookUp: resolver.LookUp, Record: supervisor.Record}
	credd := mux.New(link.InheritedSocket("intercept"), mux.Odd, intercept.MaxStreams)
	connections := &relay.Relay{Dialer: dialer, Book: book, Intercepted: config.Intercept, Credd: credd}
	connections.Attach(device.Stack)

	dnsAddress := tcpip.FullAddress{Addr: nic.Gateway, Port: 53}
	datagrams, udpErr := gonet.DialUDP(device.Stack, &dnsAddress, nil, ipv4.ProtocolNumber)
	streams, tcpErr := gonet.ListenTCP(device.Stack, dnsAddress, ipv4.ProtocolNumber)
	if err := errors.Join(udpErr, tcpErr, supervisor.Ready()); err != nil {
		return err
	}
	dns := &names.Server{Policy: policy, Book: book, Denied: func(name string) { dialer.Deny(name, control.ReasonNoGrant) }}

	failed := make(chan error, 1)
	go func() { failed <- device.Run() }()
	go func() { failed <- dns.ServeUDP(datagrams) }()
	go func() { failed <- dns.ServeTCP(streams) }()
	go func() { failed <- daemon.UnlessClosed(connections.ServeCredd()) }()
	select {
	case err := <-failed:
		return err
	case <-supervisor.Gone:
		return nil
	}
}

func host(ctx context.Context, parent control.NetdParent) (names.Host, error) {
	future, release := parent.Resolver(context.WithoutCancel(ctx), nil)
	defer release()
	results, err := future.Struct()
	if err != nil {
		return names.Host{}, err
	}
	hosts, hostsErr := results.Hosts()
	servers, serversErr := results.Servers()
	h := names.Host{Hosts: string(hosts)}
	for i := range servers.Len() {
		text, _ := servers.At(i)
		if addr, err := netip.ParseAddr(text); err == nil {
			h.Servers = append(h.Servers, netip.AddrPortFrom(addr, 53))
		}
	}
	return h, errors.Join(hostsErr, serversErr)
}
