package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/guest/internal/clones"
	"quoll/guest/internal/engine"
	"quoll/guest/internal/inbound"
	"quoll/guest/internal/phases"
	"quoll/guest/internal/reclaim"
	"quoll/guest/internal/run"
	"quoll/guest/internal/shareserver"
	"quoll/guest/internal/system"
	"quoll/guest/internal/tools"
	"quoll/schemas/agent"
)

// setUp does the part of the boot that differs between VMs.
func (g *guest) setUp(setup agent.Setup) error {
	g.clock.Mark()
	if err := g.clock.Set(setup.UnixNanos); err != nil {
		return err
	}
	if err := system.AddEntropy(setup.Entropy); err != nil {
		return err
	}
	go g.clock.Keep()
	go reclaim.Run()
	phases.Mark(agent.Phase_clock)
	defer phases.Mark(agent.Phase_settings)
	if len(g.disks) == 0 {
		if err := g.enterRoot(setup); err != nil {
			return err
		}
		phases.Mark(agent.Phase_root)
	}
	if err := system.SetHostname(setup.Hostname); err != nil {
		return err
	}
	phases.Mark(agent.Phase_hostname)
	owner, err := run.LookUpUser(setup.User)
	if err != nil {
		return err
	}
	g.clones = &clones.Relay{Clones: setup.Clones, Reaper: g.reaper}
	if err := g.mountAll(setup, owner); err != nil {
		return err
	}
	phases.Mark(agent.Phase_mounts)
	if setup.ImageName != "" {
		system.FollowUser(owner.Home(), int(owner.UID), int(owner.GID), setup.Clones)
	}
	if setup.ImageFolder != "" {
		_ = os.MkdirAll(setup.ImageFolder, 0o755) // If it cannot be made, a command that needs it says so.
	}
	if err := tools.Mount(setup.Tools, len(setup.Volumes)); err != nil {
		return err
	}
	g.own = run.NewOwnCommand(setup)
	if err := g.update(setup); err != nil || !setup.Docker {
		return err
	}
	g.engine, err = engine.Start(g.disks[0], setup.Volumes, g.reaper)
	if err != nil {
		return fmt.Errorf("cannot start Docker: %w", err)
	}
	return nil
}

// enterRoot is done by a template that has its root, and otherwise by the Setup.
func (g *guest) enterRoot(setup agent.Setup) error {
	disk, err := system.EnterRoot(setup)
	if err != nil {
		return err
	}
	g.disks = append(g.disks, disk)
	return nil
}

// becomeTemplate does what can be done for many VMs at once.
func (g *guest) becomeTemplate(withRoot bool) (err error) {
	g.spareServer, err = shareserver.Start()
	if err != nil || !withRoot {
		return err
	}
	if err := g.enterRoot(agent.Setup{}); err != nil {
		return err
	}
	system.PrepareHostname()
	system.Sync() // Otherwise each VM would write the same blocks.
	return nil
}

// mountAll mounts the clones, the volumes and the shares. Whatever lies inside another mount comes after that one.
func (g *guest) mountAll(setup agent.Setup, owner run.User) error {
	if len(setup.Clones) > 0 || len(setup.Shares) > 0 {
		g.sharesOwner = owner.UID
	}
	outerClones, innerClones := splitClones(setup)
	outerVolumes, innerVolumes := splitVolumes(setup)
	if err := g.mountClones(outerClones, owner); err != nil {
		return err
	}
	if err := g.mountVolumes(setup, outerVolumes, owner); err != nil {
		return err
	}
	if err := g.mountShares(setup.Shares, owner); err != nil {
		return err
	}
	if err := g.mountVolumes(setup, innerVolumes, owner); err != nil {
		return err
	}
	return g.mountClones(innerClones, owner)
}

// spareServerDelay keeps the end of a server that is not needed from slowing the start.
const spareServerDelay = time.Second

func (g *guest) mountShares(shares []agent.Share, owner run.User) error {
	server := g.spareServer
	if len(shares) == 0 {
		if server != nil {
			time.AfterFunc(spareServerDelay, server.Close)
		}
		return nil
	}
	if server == nil {
		var err error
		server, err = shareserver.Start()
		if err != nil {
			return err
		}
	}
	if err := server.Mount(shares, owner.UID, owner.GID); err != nil {
		return err
	}
	g.shares = shares
	g.shareServerPID = server.PID
	return nil
}

func isUnder(path, dir string) bool { return strings.HasPrefix(path, dir+"/") }

// splitClones sorts the clones by path. The inner ones are those that lie in a share or a volume.
func splitClones(setup agent.Setup) (outer, inner []agent.Clone) {
	byPath := func(a, b agent.Clone) int { return cmp.Compare(a.Path, b.Path) }
	for _, clone := range slices.SortedFunc(slices.Values(setup.Clones), byPath) {
		inShare := slices.ContainsFunc(setup.Shares, func(s agent.Share) bool { return isUnder(clone.Path, s.Path) })
		inVolume := slices.ContainsFunc(setup.Volumes, func(v agent.Volume) bool { return isUnder(clone.Path, v.Path) })
		if inShare || inVolume {
			inner = append(inner, clone)
		} else {
			outer = append(outer, clone)
		}
	}
	return outer, inner
}

// splitVolumes sorts the volumes by path. The outer ones are those that hold a share.
func splitVolumes(setup agent.Setup) (outer, inner []agent.Volume) {
	byPath := func(a, b agent.Volume) int { return cmp.Compare(a.Path, b.Path) }
	for _, volume := range slices.SortedFunc(slices.Values(setup.Volumes), byPath) {
		if slices.ContainsFunc(setup.Shares, func(s agent.Share) bool { return isUnder(s.Path, volume.Path) }) {
			outer = append(outer, volume)
		} else {
			inner = append(inner, volume)
		}
	}
	return outer, inner
}

func (g *guest) mountClones(list []agent.Clone, owner run.User) error {
	for _, clone := range list {
		if err := clones.Mount(g.disks[0], clone, owner); err != nil {
			return fmt.Errorf("cannot mount a clone at %s: %w", clone.Path, err)
		}
	}
	return nil
}

func (g *guest) mountVolumes(setup agent.Setup, volumes []agent.Volume, owner run.User) error {
	for _, volume := range volumes {
		number := slices.Index(setup.Volumes, volume)
		top, err := system.MountVolume(number, volume, int(owner.UID), int(owner.GID))
		if err != nil {
			return fmt.Errorf("cannot mount a volume at %s: %w", volume.Path, err)
		}
		if top != nil {
			g.disks = append(g.disks, top)
		}
	}
	return nil
}

// update applies the part of a Setup that can change while the guest runs.
func (g *guest) update(setup agent.Setup) error {
	if setup.Publishes {
		if err := inbound.Start(); err != nil {
			return fmt.Errorf("serving published ports: %w", err)
		}
	}
	trustEnv, trustErr := system.InstallCAs(setup.Certificates, setup.HostRoots)
	gitEnv, gitErr := system.ConfigureGit(setup.GitConfig, setup.Shares)
	npmEnv, npmErr := system.ConfigureNPM(setup.NpmConfig)
	system.ConfigureCargo(setup.CargoConfig)
	if err := errors.Join(trustErr, gitErr, npmErr); err != nil {
		return err
	}
	if setup.Docker {
		if err := engine.SetMirrorEnv(setup.ContainerEnv); err != nil {
			return err
		}
	}
	defaults := &run.Defaults{
		User:        setup.User,
		Dir:         setup.ImageFolder,
		Env:         slices.Concat(setup.ImageEnv, trustEnv, gitEnv, npmEnv, setup.Env),
		SharesOwner: g.sharesOwner,
		Own:         g.own,
	}
	if len(setup.Tools) > 0 {
		defaults.LastPath = tools.BinDir
	}
	g.defaults.Store(defaults)
	return nil
}
