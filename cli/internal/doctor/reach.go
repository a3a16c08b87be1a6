package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/internal/policy/grant"
)

func (c *chart) reach(p Patient) {
	if len(p.Running) == 0 {
		c.ok("vms", "none is running")
	}
	for _, vm := range p.Running {
		check, grants := "vm "+vm.Name, vm.Settings.Grants()
		restart := "narrow its settings with `quoll update " + vm.Name + "`, or create it anew"
		if err := p.Limits.Check(vm.Settings); err != nil {
			c.problem(Warn, check, fmt.Errorf("%w; it keeps that until it is stopped", errors.Unwrap(err)), restart)
		}
		reaches, err := boot.Floor(vm.Settings, vm.Session)
		if err != nil {
			c.problem(Warn, check, err, restart)
			continue
		}
		for _, port := range vm.Session.Ports {
			if addr, err := netip.ParseAddr(port.Address); err == nil && !addr.IsLoopback() {
				c.add(Warn, check, "other machines can reach the guest at "+port.At(), restart)
			}
		}
		if len(grants) == 0 {
			c.ok(check, "it can connect to nothing")
			continue
		}
		var floor []string
		for _, reach := range reaches {
			where, port := cmp.Or(reach.Prefix, "any public address"), fmt.Sprint("port ", reach.Port)
			if reach.Port == 0 {
				port = "any port"
			}
			if reach.UDP {
				port += " for UDP"
			}
			floor = append(floor, where+" on "+port)
		}
		c.ok(check, fmt.Sprintf("it can connect to %s; a netd that was taken over, to %s", strings.Join(grants, ", "), strings.Join(floor, ", ")))
		if len(vm.Session.Proxies) > 0 {
			c.ok(check, "it uses a proxy, so a netd that was taken over can reach whatever that allows")
		}
		for _, text := range grants {
			if g, err := grant.Parse(text); err == nil && g.Broad() {
				c.add(Warn, check, "--allow "+text+" opens a great many hosts, and what the guest can read can leave through any",
					fmt.Sprintf("allow what it needs by name, then run `quoll revoke %s '%s'`", vm.Name, text))
			}
		}
	}
}
