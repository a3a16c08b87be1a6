package memory

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestsWaitWhileMemoryIsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var live, admitted atomic.Int64
		b := New(live.Load, func() {}, func(int) {})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		live.Store(admitBelow)
		for range 200 {
			go func() {
				if _, _, err := b.Admit(ctx); err == nil {
					admitted.Add(1)
				}
			}()
		}
		time.Sleep(time.Minute)
		assert.EqualValues(t, alwaysAdmitted, admitted.Load())

		live.Store(admitBelow - 10*newRequestCost)
		time.Sleep(settleTime / 2)
		assert.EqualValues(t, alwaysAdmitted+10, admitted.Load(), "each new one counts before it holds anything")

		live.Store(0)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 200, admitted.Load())
	})
}

func TestTheLeastUsefulConnectionsAreClosedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var conns []*Conn
		open := func() (count int) {
			for _, c := range conns {
				if c.Closed().Err() == nil {
					count++
				}
			}
			return count
		}
		shed := 0
		b := New(nil, nil, func(count int) { shed += count })
		track := func() *Conn {
			near, _ := net.Pipe()
			conns = append(conns, b.Track(near))
			time.Sleep(time.Second)
			return conns[len(conns)-1]
		}
		waiting, uploading, notReading, idle, newlyIdle := track(), track(), track(), track(), track()
		for _, c := range []*Conn{waiting, uploading, notReading} {
			c.BeginRequest()
		}
		go func() { _, _ = notReading.Write([]byte{0}) }()
		synctest.Wait()

		for _, next := range []*Conn{idle, newlyIdle, notReading, uploading, waiting} {
			require.NoError(t, next.Closed().Err())
			before := open()
			require.True(t, b.shed())
			require.Error(t, next.Closed().Err())
			require.Equal(t, before-1, open())
		}
		assert.False(t, b.shed())
		assert.Equal(t, len(conns), shed)
	})
}
