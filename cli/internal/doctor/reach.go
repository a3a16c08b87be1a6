package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"quoll/cli/internal/limits"
	"quoll/cli/internal/plan"
	"quoll/internal/hint"
	"quoll/internal/policy/grant"
	planschema "quoll/schemas/plan"
)

func (c *checker) checkReach(in Input) {
	if len(in.Running) == 0 {
		c.ok("vms", "none is running")
	}
	for _, running := range in.Running {
		c.checkReachOf(running, in.Limits)
	}
}

func (c *checker) checkReachOf(running VM, l limits.Limits) {
	check := "vm " + running.Name
	narrow := "narrow its settings with `quoll update " + running.Name + "`, or create it anew"
	if err := l.Check(running.Settings); err != nil {
		problem, _ := hint.Split(err) // That hint is for a VM that is being made.
		c.addError(Warn, check, errors.New(problem+"; it keeps that until it is stopped"), narrow)
	}
	allowList, err := plan.AllowList(running.Settings, running.RunState.Proxies)
	if err != nil {
		c.addError(Warn, check, err, narrow)
		return
	}
	for _, port := range running.RunState.Ports {
		if addr, err := netip.ParseAddr(port.Address); err == nil && !addr.IsLoopback() {
			c.add(Warn, check, "other machines can reach the guest at "+port.At(), narrow)
		}
	}
	grants := running.Settings.Grants()
	if len(grants) == 0 {
		c.ok(check, "it can connect to nothing")
		return
	}
	c.ok(check, fmt.Sprintf("it can connect to %s; a netd that was taken over, to %s",
		strings.Join(grants, ", "), describeAllowList(allowList)))
	if len(running.RunState.Proxies) > 0 {
		c.ok(check, "it uses a proxy, so a netd that was taken over can reach whatever that allows")
	}
	for _, text := range grants {
		if g, err := grant.Parse(text); err == nil && g.Broad() {
			const effect = " opens a great many hosts, and what the guest can read can leave through any"
			remedy := fmt.Sprintf("allow what it needs by name, then run `quoll revoke %s '%s'`", running.Name, text)
			c.add(Warn, check, "--allow "+text+effect, remedy)
		}
	}
}

// describeAllowList describes the addresses to which the supervisor lets netd connect.
func describeAllowList(allowList []planschema.Reach) string {
	var entries []string
	for _, reach := range allowList {
		port := fmt.Sprint("port ", reach.Port)
		if reach.Port == 0 {
			port = "any port"
		}
		if reach.UDP {
			port += " for UDP"
		}
		entries = append(entries, cmp.Or(reach.Prefix, "any public address")+" on "+port)
	}
	return strings.Join(entries, ", ")
}
