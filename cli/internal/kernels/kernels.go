// Package kernels lists, imports, updates and removes the kernel that a user's guests boot.
//
// A kernel package may be hostile, so nothing here parses one. The jailed one-shot fsd does, and this package stores
// what that sends back as plain bytes.
package kernels

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/internal/install"
	"quoll/internal/kernel"
)

// A Source says where a kernel came from.
type Source string

// The sources of a kernel.
const (
	BuiltIn  Source = "built-in"
	Imported Source = "imported"
	Updated  Source = "updated"
)

// A Kernel is one row of `quoll kernel ls`.
type Kernel struct {
	Release string `json:"release"`
	Source  Source `json:"source"`
	Current bool   `json:"current"` // VMs boot this one.
}

// List returns the installation's kernel, and then the user's if there is one. With an error, it still returns what it
// could read.
func List(home *store.Home) ([]Kernel, error) {
	installation, err := install.Find()
	if err != nil {
		return nil, err
	}
	return list(home, installation)
}

func list(home *store.Home, installation install.Installation) ([]Kernel, error) {
	builtInRelease, builtInErr := boot.BuiltInRelease(installation)
	own, ownIsCurrent, ownErr := boot.OwnKernel(installation, home)
	kernels := []Kernel{{Release: builtInRelease, Source: BuiltIn, Current: !ownIsCurrent}}
	if own.Release != "" {
		source := Updated
		if own.Pinned {
			source = Imported
		}
		kernels = append(kernels, Kernel{Release: own.Release, Source: source, Current: ownIsCurrent})
	}
	if builtInErr != nil {
		return kernels, builtInErr
	}
	return kernels, ownErr
}

// Import makes VMs boot the kernel at path, whatever its age, and returns its release.
func Import(ctx context.Context, home *store.Home, caps limits.Limits, path string) (string, error) {
	installation, err := install.Find()
	if err != nil {
		return "", err
	}
	disks := home.NewBatch()
	defer disks.Close()
	u := unpacker{worker: boot.Worker{Install: installation, Limits: caps}, disks: disks}
	record, err := u.unpack(ctx, path)
	if err != nil {
		return "", err
	}
	record.Pinned = true
	return record.Release, disks.SaveKernel(record)
}

// Update downloads Debian's newest kernel, and makes VMs boot that if it is newer than the current one.
// It returns the release that VMs boot afterwards.
func Update(ctx context.Context, home *store.Home, caps limits.Limits) (release string, updated bool, _ error) {
	installation, err := install.Find()
	if err != nil {
		return "", false, err
	}
	kernels, err := list(home, installation)
	if err != nil {
		return "", false, err
	}
	current := kernels[slices.IndexFunc(kernels, func(k Kernel) bool { return k.Current })]
	if current.Source == Imported {
		return "", false, hint.Wrap(fmt.Errorf("VMs boot %s, which you imported", current.Release),
			"import a newer one, or give it up with `quoll kernel rm` and run this again")
	}
	disks := home.NewBatch()
	defer disks.Close()
	scratch, err := disks.Scratch()
	if err != nil {
		return "", false, err
	}
	deb, err := kernel.Download(ctx, scratch, installation.GuestArchitecture())
	if err != nil {
		return "", false, err
	}
	u := unpacker{worker: boot.Worker{Install: installation, Limits: caps}, disks: disks, newerThan: current.Release}
	record, err := u.unpack(ctx, deb)
	if errors.Is(err, errNotNewer) {
		return current.Release, false, nil
	}
	if err != nil {
		return "", false, err
	}
	return record.Release, true, disks.SaveKernel(record)
}

// Remove drops the user's kernel, so that VMs boot the installation's.
func Remove(home *store.Home) error {
	err := home.RemoveKernel()
	if errors.Is(err, os.ErrNotExist) {
		return errors.New("there is only the installation's kernel, which stays")
	}
	return err
}
