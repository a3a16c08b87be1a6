package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"quoll/policies/grant"
)

func (c *chart) reach(p Patient) {
	if len(p.Running) == 0 {
		c.ok("vms", "none is running")
	}
	for _, vm := range p.Running {
		check, grants := "vm "+vm.Name, vm.Settings.Grants()
		restart := "remove " + vm.Name + " and create it with narrower settings"
		if err := p.Limits.Check(vm.Settings); err != nil {
			c.problem(Warn, check, fmt.Errorf("%w; it keeps that until it is stopped", errors.Unwrap(err)), restart)
		}
		policy, err := grant.NewPolicy(grants, vm.Settings.Resolve)
		if err != nil {
			c.problem(Warn, check, err, restart)
			continue
		}
		if len(grants) == 0 {
			c.ok(check, "it can connect to nothing")
			continue
		}
		var floor []string
		for _, reach := range policy.Floor() {
			where, port := cmp.Or(reach.Prefix, "any public address"), fmt.Sprint("port ", reach.Port)
			if reach.Port == 0 {
				port = "any port"
			}
			floor = append(floor, where+" on "+port)
		}
		c.ok(check, fmt.Sprintf("it can connect to %s; a netd that was taken over, to %s", strings.Join(grants, ", "), strings.Join(floor, ", ")))
		for _, text := range grants {
			if g, err := grant.Parse(text); err == nil && g.Broad() {
				c.add(Warn, check, "--allow "+text+" opens a great many hosts, and what the guest can read can leave through any", restart)
			}
		}
	}
}
