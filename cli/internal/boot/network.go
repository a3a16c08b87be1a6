package boot

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/internal/policy/grant"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

// network is what one start of a VM takes from the host.
type network struct {
	published
	proxies   settings.Proxies
	proxiesAt []netip.AddrPort
}

// open binds the ports and finds the proxies. Whatever becomes of it, n must be closed.
func (n *network) open(ctx context.Context, s config.Spec, trusted []byte) (err error) {
	for _, port := range s.Publish {
		if err := n.add(port); err != nil {
			return err
		}
	}
	n.proxies, n.proxiesAt, err = findProxies(ctx, trusted, len(s.Grants()) > 0 || s.Ask)
	return err
}

// Floor returns what the supervisor will connect netd to. It has the proxies only if a grant could need one.
func Floor(s config.Spec, session store.Session) ([]plan.Reach, error) {
	policy, err := grant.NewPolicy(s.Grants(), s.Resolve)
	floor := policy.Floor()
	if slices.ContainsFunc(floor, func(r plan.Reach) bool {
		prefix, _ := netip.ParsePrefix(r.Prefix)
		return !r.UDP && !prefix.Addr().IsLoopback()
	}) {
		for _, proxy := range session.Proxies {
			floor = append(floor, plan.Reach{Prefix: netip.PrefixFrom(proxy.Addr(), proxy.Addr().BitLen()).String(), Port: proxy.Port()})
		}
	}
	return floor, err
}

func (m Machine) addNetwork(d *draft, keys keys, n *network, session store.Session) (floorErr error) {
	c := netdLists(m.Record.Settings, session)
	config := settings.Netd{Grants: c.Grants, Pins: c.Pins, Intercept: c.Intercept, Ruled: c.Ruled, Ports: c.Ports, Ask: c.Ask, Proxies: n.proxies}
	d.Floor, floorErr = Floor(m.Record.Settings, session)
	d.files = append(d.files, n.sockets...)
	netd, netdErr := settings.NetdCodec.Marshal(config)
	credd, creddErr := settings.CreddCodec.Marshal(keys.credd)
	return errors.Join(floorErr, netdErr, creddErr, d.addDaemon(plan.Netd, netd), d.addDaemon(plan.Credd, credd))
}

// netdLists are the settings of netd's that can change.
func netdLists(s config.Spec, session store.Session) settings.NetdChange {
	c := settings.NetdChange{Grants: s.Grants(), Pins: s.Resolve, Intercept: s.Intercepted()}
	c.Ask = settings.Ask{PatienceNanos: int64(s.Patience()), Never: s.Never}
	for _, rule := range s.Rules() {
		host, _, _ := net.SplitHostPort(rule.Origin)
		c.Ruled = append(c.Ruled, host)
	}
	c.Ruled = append(c.Ruled, s.APIHosts()...)
	for _, port := range session.Sockets {
		c.Ports = append(c.Ports, settings.Port{Guest: port.Guest, UDP: port.Protocol == "udp"})
	}
	return c
}
