package store

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func createVM(t *testing.T, record Record) (*Home, *RunLock) {
	t.Helper()
	home, err := OpenAt(t.TempDir(), t.TempDir())
	require.NoError(t, err)
	runLock, err := home.Create("dev", record, func(string) error { return nil })
	require.NoError(t, err)
	t.Cleanup(runLock.Release)
	return home, runLock
}

func TestARecordIsReadInAnyVersionAndWrittenInTheNewest(t *testing.T) {
	_, vm := createVM(t, Record{})
	record, err := vm.Record()
	require.NoError(t, err)
	assert.Equal(t, vmVersion, record.Version)

	require.NoError(t, os.WriteFile(vm.path(recordName), []byte(`{"version": 1, "id": "old"}`), 0o600))
	record, err = vm.Record()
	require.NoError(t, err)
	require.NoError(t, vm.Save(record))
	record, err = vm.Record()
	require.NoError(t, err)
	assert.Equal(t, vmVersion, record.Version)
	assert.Equal(t, "old", record.ID)
}

func TestTheDiskLockOutlastsTheRunLock(t *testing.T) {
	_, created := createVM(t, Record{})
	vm := created.VM
	_, err := vm.LockRun(0)
	require.ErrorIs(t, err, ErrBusy)
	created.Release()

	runLock, err := vm.LockRun(0)
	require.NoError(t, err)
	require.NoError(t, runLock.Lock.Close())
	assert.False(t, vm.Supervised())
	assert.True(t, vm.InUse())
	runLock.CloseDisk()
	assert.False(t, vm.InUse())
}

func TestOnlyTheLastAgentToLeaveStopsTheVM(t *testing.T) {
	_, vm := createVM(t, Record{})
	first, err := vm.TakeAgentLease(true)
	require.NoError(t, err)
	second, err := vm.TakeAgentLease(false)
	require.NoError(t, err)
	assert.False(t, first.Release())
	assert.True(t, vm.HasAgents())
	assert.True(t, second.Release())
	assert.False(t, vm.HasAgents())

	visitor, err := vm.TakeAgentLease(false)
	require.NoError(t, err)
	assert.False(t, visitor.Release(), "the VM was not started for agents")
}

func TestASweepRemovesOnlyEphemeralVMsThatHaveEnded(t *testing.T) {
	for _, ephemeral := range []bool{false, true} {
		home, runLock := createVM(t, Record{Ephemeral: ephemeral})
		require.NoError(t, home.Sweep())
		require.DirExists(t, runLock.Dir)
		runLock.Release()
		require.NoError(t, home.Sweep())
		_, err := home.VM("dev")
		assert.Equal(t, ephemeral, err != nil)
	}
}
