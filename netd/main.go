// Command netd is one guest's network: it ends the guest's frames, answers its DNS, and makes the
// connections that its grants allow. It trusts neither the guest nor any server.
//
// A frame comes in through nic. names answers DNS with a fake address for each granted name. relay takes every other
// connection: ask may hold it for the user, dial decides and connects, hostcheck reads which host it asks for, and pump
// copies its bytes. All of them read the one value in policy.
package main

import (
	"context"
	"net/netip"

	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/internal/ipc/rights"
	"quoll/internal/logs"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/names"
	"quoll/schemas/control"
	"quoll/schemas/settings"
)

// memoryBudget is all that netd may take, beside its program's own pages.
const memoryBudget = 68 << 20

func main() { logs.Stderr.Exit(run()) }

func run() error {
	supervisor, config, err := daemon.Connect(settings.NetdCodec)
	if err != nil {
		return err
	}
	n, err := newNetwork(config, inheritedEnvironment(supervisor))
	if err != nil {
		return err
	}
	// This comes before the first frame, since the grants that the VM started with may have been revoked.
	if err := daemon.Follow(supervisor, settings.NetdChangeCodec, n.change); err != nil {
		return err
	}
	ended, err := n.start()
	if err != nil {
		return err
	}
	if err := supervisor.Ready(); err != nil {
		return err
	}
	select {
	case err := <-ended:
		return err
	case <-supervisor.Gone:
		return nil
	}
}

func inheritedEnvironment(supervisor *daemon.Supervisor) environment {
	ports := rights.NewHandoff(link.InheritedSocket("ports"))
	broker := hostsock.NewBroker(ports)
	connect := hostsock.Dial
	if brokered {
		connect = broker.Dial
	}
	return environment{
		nic:          link.InheritedSocket("nic"),
		credd:        interceptwire.NewSession(link.InheritedSocket("intercept"), mux.Odd),
		record:       supervisor.Record,
		ports:        ports,
		broker:       broker,
		hostDNS:      func() (names.HostConfig, error) { return fetchHostDNS(control.NetdParent(supervisor.Client)) },
		dialResolver: connect,
		dialOrigin:   connect,
		dialTimeout:  dial.DefaultTimeout,
		memoryLimit:  memoryBudget,
	}
}

// fetchHostDNS asks the supervisor, since netd can open no file.
func fetchHostDNS(parent control.NetdParent) (names.HostConfig, error) {
	future, release := parent.Resolver(context.Background(), nil)
	defer release()
	results, err := future.Struct()
	if err != nil {
		return names.HostConfig{}, err
	}
	hostsFile, err := results.Hosts()
	if err != nil {
		return names.HostConfig{}, err
	}
	servers, err := results.Servers()
	if err != nil {
		return names.HostConfig{}, err
	}
	config := names.HostConfig{HostsFile: string(hostsFile)}
	for i := range servers.Len() {
		text, err := servers.At(i)
		if err != nil {
			return names.HostConfig{}, err
		}
		if addr, err := netip.ParseAddr(text); err == nil {
			config.Servers = append(config.Servers, netip.AddrPortFrom(addr, 53))
		}
	}
	return config, nil
}
