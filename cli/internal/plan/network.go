package plan

import (
	"net"
	"net/netip"
	"slices"

	"quoll/cli/internal/config"
	"quoll/internal/policy/grant"
	"quoll/schemas/control"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// Network is what a VM has of the host's network.
type Network struct {
	// Sockets has the published port that each of the supervisor's sockets serves. A free number has the zero port.
	Sockets []config.Port

	// Proxies are the user's. They are read at the start, and never change.
	Proxies settings.Proxies

	// ProxyAddresses are where their names led.
	ProxyAddresses []netip.AddrPort
}

// netPolicy is the one place where settings become what netd enforces, both at the start and on a live change.
func netPolicy(spec config.Spec, network Network) settings.NetPolicy {
	policy := settings.NetPolicy{
		Grants:      spec.Grants(),
		Pins:        spec.Resolve,
		Intercepted: spec.Intercepted(),
		Ask:         settings.Ask{TimeoutNanos: int64(spec.AskTimeout()), Never: spec.Never},
	}
	for _, rule := range spec.Rules() {
		host, _, _ := net.SplitHostPort(rule.Origin) // Package config has checked it.
		policy.HostsWithRules = append(policy.HostsWithRules, host)
	}
	policy.HostsWithRules = append(policy.HostsWithRules, spec.APIHosts()...)
	for _, port := range network.Sockets {
		policy.Ports = append(policy.Ports, settings.Port{Guest: port.Guest, UDP: port.Protocol == "udp"})
	}
	return policy
}

// AllowList returns the addresses to which the supervisor will connect netd, which hold even if netd is taken over.
// It has the proxies only if a grant could need one.
func AllowList(spec config.Spec, proxies []netip.AddrPort) ([]planschema.Reach, error) {
	policy, err := grant.NewPolicy(spec.Grants(), spec.Resolve)
	if err != nil {
		return nil, err
	}
	allowed := policy.AllowList()
	if slices.ContainsFunc(allowed, mayUseProxy) {
		for _, proxy := range proxies {
			single := netip.PrefixFrom(proxy.Addr(), proxy.Addr().BitLen())
			allowed = append(allowed, planschema.Reach{Prefix: single.String(), Port: proxy.Port()})
		}
	}
	return allowed, nil
}

func mayUseProxy(reach planschema.Reach) bool {
	prefix, _ := netip.ParsePrefix(reach.Prefix) // One that stands for all public addresses is no loopback either.
	return !reach.UDP && !prefix.Addr().IsLoopback()
}

func (b *builder) addNetd(vm VM) error {
	allowed, err := AllowList(vm.Spec, vm.Network.ProxyAddresses)
	if err != nil {
		return err
	}
	b.Message.Floor = allowed
	netd := settings.Netd{Policy: netPolicy(vm.Spec, vm.Network), Proxies: vm.Network.Proxies}
	message, err := settings.NetdCodec.Marshal(netd)
	if err != nil {
		return err
	}
	return b.addDaemon(planschema.Netd, message)
}

// NetdChange returns what brings a running VM's netd, and the supervisor's allow-list, to those settings. A target
// that an answer lets through is on the allow-list until the next change, but netd is not granted it.
func NetdChange(spec config.Spec, network Network, answers []settings.Answer) (control.Change, error) {
	netd := settings.NetdChange{Policy: netPolicy(spec, network), Answers: answers}
	message, err := settings.NetdChangeCodec.Marshal(netd)
	if err != nil {
		return control.Change{}, err
	}
	spec.Allow = slices.Clone(spec.Allow)
	for _, answer := range answers {
		if answer.Allow {
			spec.Allow = append(spec.Allow, answer.Target)
		}
	}
	allowed, err := AllowList(spec, network.ProxyAddresses)
	if err != nil {
		return control.Change{}, err
	}
	return control.Change{Role: planschema.Netd, Settings: message, Floor: allowed}, nil
}
