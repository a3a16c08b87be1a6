// Command netd is one guest's network: it ends the guest's frames, answers its DNS, and makes the
// connections that its grants allow. It trusts neither the guest nor any server.
package main

import (
	"context"
	"errors"
	"net/netip"

	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/internal/ipc/rights"
	"quoll/internal/logs"
	"quoll/netd/internal/names"
	"quoll/netd/internal/relay"
	"quoll/schemas/control"
	"quoll/schemas/settings"
)

// memoryBudget is all that netd may take, beside its program's own pages.
const memoryBudget = 72 << 20

func main() { logs.Stderr.Exit(run()) }

func run() error {
	supervisor, config, err := daemon.Connect(settings.NetdCodec)
	if err != nil {
		return err
	}
	s := surroundings{
		nic: link.InheritedSocket("nic"), credd: interceptwire.NewSession(link.InheritedSocket("intercept"), mux.Odd),
		host:   func() (names.Host, error) { return host(control.NetdParent(supervisor.Client)) },
		record: supervisor.Record, connect: relay.Connect, dialTimeout: relay.DialTimeout,
		ports: rights.NewHandoff(link.InheritedSocket("ports")), memory: memoryBudget,
	}
	if s.broker = (&relay.Broker{Supervisor: s.ports}); brokered {
		s.connect = s.broker.Connect
	}
	s.ask = s.connect
	n, err := newNetwork(config, s)
	if err != nil {
		return err
	}
	// Before the first frame, since the grants that the VM started with may have been revoked.
	if err := daemon.Follow(supervisor, settings.NetdChangeCodec, n.change); err != nil {
		return err
	}
	ended, err := n.start()
	if err := errors.Join(err, supervisor.Ready()); err != nil {
		return err
	}
	select {
	case err := <-ended:
		return err
	case <-supervisor.Gone:
		return nil
	}
}

func host(parent control.NetdParent) (names.Host, error) {
	future, release := parent.Resolver(context.Background(), nil)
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
