package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
)

// tmpLayersName is the directory, in a VM's own, that has the layers of its shares in tmp mode.
const tmpLayersName = "tmp"

// LayerPath returns where a share has its changes, or its held ones. number is its index in the VM's settings.
func (v VM) LayerPath(number int, share config.Share) string {
	if isInReview(share) {
		review, _ := v.home.Review(v.Name) // If that cannot be read, nothing is at the path that results.
		return review.Layer(slices.Index(review.Shares, share))
	}
	return filepath.Join(v.path(tmpLayersName), strconv.Itoa(number))
}

// isInReview reports whether a share's layer is in the VM's review.
func isInReview(share config.Share) bool { return share.Mode == config.Review || share.Live() }

// makeLayer makes the directories that fsd's package layer describes. fsd cannot, if a machine's limits have taken
// mkdirat from it.
func makeLayer(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	for _, name := range []string{"top", "marks", "read", "scratch"} {
		if err := os.MkdirAll(filepath.Join(path, name), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// DropTmp throws away the changes to shares in tmp mode. The VM must not be running.
func (c *RunLock) DropTmp() error { return atomicfile.RemoveAll(c.path(tmpLayersName)) }

// PrepareLayers gives a VM that is about to start its layers. Those of shares in tmp mode are made anew.
func (c *RunLock) PrepareLayers(record Record) error {
	if err := c.DropTmp(); err != nil {
		return err
	}
	shares := record.Settings.Shares
	for i, share := range shares {
		if share.Mode != config.Tmp {
			continue
		}
		if err := makeLayer(c.LayerPath(i, share)); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(shares, isInReview) {
		return nil
	}
	review, err := c.home.Review(c.Name)
	if err == nil && review.VMID != record.ID && review.OnlyHolds() {
		// An earlier VM's review may be swept at any time, until it is locked.
		lock, _ := review.Lock()
		defer lock.Close()
	}
	_, err = c.home.ExtendReview(c.Name, record.ID, shares)
	return err
}

// ExtendReview adds shares to a VM's review, and makes their layers. It removes none, so the changes to a share that
// the VM no longer has can still be applied.
func (h *Home) ExtendReview(name, vmID string, shares []config.Share) (Review, error) {
	review, err := h.Review(name)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return review, err
	}
	if review.VMID != vmID && !review.OnlyHolds() {
		return review, errChangesKept(name)
	}
	all := config.Union(review.Shares, shares...)
	isCurrent := review.VMID == vmID && len(all) == len(review.Shares)
	review.Version, review.VMID, review.Shares = reviewVersion, vmID, all
	for i, share := range review.Shares {
		if !isInReview(share) {
			continue
		}
		if err := makeLayer(review.Layer(i)); err != nil {
			return review, err
		}
	}
	if isCurrent {
		return review, nil
	}
	return review, Save(h, review.path(reviewRecordName), review)
}
