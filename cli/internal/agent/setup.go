package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/secret"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/usersetup"
	"quoll/cli/internal/workdir"
	"quoll/internal/bundle"
	"quoll/internal/hint"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

// This file brings the user's own set-up and MCP servers into the guest.

func (a *invocation) source(s config.Spec) usersetup.Source {
	return usersetup.Source{Preset: a.preset, Project: a.dir, Projects: workdir.Projects(s)}
}

// followServers gives the VM the grants and keys of its MCP servers, as the user has those now.
func (a *invocation) followServers(record *store.Record) error {
	if err := a.prepareServers(a.source(record.Settings), record.Settings.MCP); err != nil {
		return err
	}
	parts := map[string]config.Spec{}
	for _, server := range a.servers {
		part, err := server.Settings()
		if err != nil {
			return fmt.Errorf("--mcp %s: %w", server.Name, err)
		}
		parts[server.Name] = part
	}
	record.FollowServers(parts)
	if len(parts) == 0 {
		return nil
	}
	// No key is stored for a server that the machine's limits forbid.
	if err := a.manager.Limits.Check(record.Settings); err != nil {
		return err
	}
	return a.storeServerKeys()
}

func (a *invocation) prepareServers(source usersetup.Source, names []string) error {
	all, err := source.Servers()
	if err != nil && len(names) > 0 {
		return err
	}
	known := slices.Sorted(maps.Keys(all))
	a.servers = nil
	isChosen := func(name string) bool { return slices.Contains(names, name) }
	a.otherServers = slices.DeleteFunc(slices.Clone(known), isChosen)
	for _, name := range names {
		server, found := all[name]
		if !found {
			err := fmt.Errorf("your %s has no MCP server named %q", a.preset.Name, name)
			if slices.Contains(a.typed.MCP, name) {
				return hint.Wrap(err, report.Escape("it has "+cmp.Or(strings.Join(known, ", "), "none")))
			}
			return hint.Wrapf(err, "take it from the VM with --unmcp %s", name)
		}
		prepared, err := source.Prepare(server)
		if err != nil {
			return fmt.Errorf("cannot bring in the MCP server %s: %w", name, err)
		}
		a.servers = append(a.servers, prepared)
	}
	return nil
}

func (a *invocation) storeServerKeys() error {
	for _, server := range a.servers {
		for _, key := range server.Keys {
			if stored, _ := a.manager.Secret(key.Name); stored == key.Value { // It may not be stored yet.
				continue
			}
			if err := secret.Set(a.manager, key.Name, key.Value, secretstore.Anywhere); err != nil {
				return fmt.Errorf("cannot store the key of the MCP server %s: %w", server.Name, err)
			}
		}
	}
	return nil
}

// bringSetUp only warns if it fails, since the agent works without.
func (a *invocation) bringSetUp(ctx context.Context, guest *leasedVM) usersetup.SetUp {
	request := usersetup.Request{
		WithOwn:  guest.record.Settings.OwnSetUp != "false" && a.manager.Limits.AllowsOwnSetUp(),
		Briefing: briefing(guest.vm.Name, guest.record),
	}
	for _, server := range a.servers {
		request.Servers = append(request.Servers, server.Server)
	}
	setUp, err := a.source(guest.record.Settings).Gather(request)
	if err == nil {
		err = install(ctx, guest.vm, setUp)
	}
	if err != nil && ctx.Err() == nil {
		report.Say("warning: your own set-up has not all arrived: " + err.Error())
	}
	return setUp
}

func install(ctx context.Context, v store.VM, setUp usersetup.SetUp) error {
	var archive bytes.Buffer
	if err := setUp.Write(&archive); err != nil {
		return err
	}
	var said tail
	result, err := attach.Capture(ctx, v, attach.Execution{
		Command: agent.Command{Args: []string{agentwire.OwnProgram, bundle.SetUpArgument}, Folder: "/"},
		Streams: &attach.Streams{In: &archive, Out: io.Discard, Err: &said},
	})
	if err == nil && result.Status != 0 {
		first, _, _ := strings.Cut(string(said), "\n")
		return errors.New(report.Escape(fmt.Sprintf("%.200s", cmp.Or(first, result.Message))))
	}
	return err
}

// addSetUp says what has come in, and what has not.
func (t *accessTable) addSetUp(setUp usersetup.SetUp, servers []usersetup.Prepared, others []string) {
	if len(setUp.Brought) > 0 {
		t.add("copies", "of your "+strings.Join(setUp.Brought, ", "))
	}
	for i, leftOut := range setUp.LeftOut {
		if i == report.MaxNames {
			t.add("", fmt.Sprintf("nor %d more", len(setUp.LeftOut)-i))
			break
		}
		t.add("", "but not "+leftOut)
	}
	for _, server := range servers {
		if server.Grant != "" {
			t.add("mcp", server.Name+", at "+server.Grant)
			continue
		}
		t.add("mcp", server.Name+", which runs in the VM")
		if len(server.LeftOut) > 0 {
			t.add("", "without "+strings.Join(server.LeftOut, ", ")+"; bind each with --secret VAR@HOST")
		}
	}
	if len(others) > 0 {
		t.add("mcp", "not "+report.Names(others)+"; to bring one in, add --mcp NAME")
	}
}
