package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"quoll/cli/internal/report"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/policies/grant"
	"quoll/schemas/control"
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
func (n *network) open(ctx context.Context, s spec.Spec, trusted []byte) (err error) {
	for _, port := range s.Publish {
		if err := n.add(port); err != nil {
			return err
		}
	}
	n.proxies, n.proxiesAt, err = findProxies(ctx, trusted, len(s.Grants()) > 0)
	return err
}

// announce tells the user of the ports that were picked.
func (n *network) announce(s spec.Spec) {
	for i, port := range n.ports {
		if s.Publish[i].Host == 0 {
			report.Say(fmt.Sprintf("the guest's port %d/%s is published at %s", port.Guest, port.Protocol, port.At()))
		}
	}
}

// Floor returns what the supervisor will connect netd to. It has the proxies only if a grant could need one.
func Floor(s spec.Spec, session store.Session) ([]plan.Reach, error) {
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

func (m Machine) addNetwork(d *draft, keys keys, n *network) (floorErr error) {
	s := m.Record.Settings
	config := settings.Netd{Grants: s.Grants(), Pins: s.Resolve, Ports: n.targets, Proxies: n.proxies}
	config.Intercept = s.Intercepted()
	for _, rule := range s.Rules() {
		host, _, _ := net.SplitHostPort(rule.Origin)
		config.Ruled = append(config.Ruled, host)
	}
	session := store.Session{Proxies: n.proxiesAt, Ports: n.ports, CallersSecrets: keys.fromCaller}
	d.Floor, floorErr = Floor(s, session)
	d.files = append(d.files, n.sockets...)
	netd, netdErr := settings.NetdCodec.Marshal(config)
	credd, creddErr := settings.CreddCodec.Marshal(keys.credd)
	return errors.Join(floorErr, netdErr, creddErr, m.Claim.SetSession(session), d.addDaemon(plan.Netd, netd), d.addDaemon(plan.Credd, credd))
}

// GrantsChange returns what brings a running VM's netd and floor to these settings.
func GrantsChange(s spec.Spec, session store.Session, note string) (control.Change, error) {
	floor, floorErr := Floor(s, session)
	blob, err := settings.NetdChangeCodec.Marshal(settings.NetdChange{Grants: s.Grants(), Pins: s.Resolve})
	return control.Change{Role: plan.Netd, Settings: blob, Floor: floor, Note: note}, errors.Join(floorErr, err)
}
