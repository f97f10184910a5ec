package firecracker

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestAConnectionThatGetsNoAnswerIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, attempts := time.Now(), 0
		_, err := new(machine).retry(t.Context(), func(ctx context.Context) (net.Conn, error) {
			attempts++
			if attempts == 1 {
				<-ctx.Done()
			}
			return nil, ctx.Err()
		})
		if err != nil || attempts != 2 || time.Since(began) > 2*time.Second {
			t.Errorf("got %v after %d attempts and %s", err, attempts, time.Since(began))
		}
	})
}

func TestASlowGuestGetsTimeToAnswer(t *testing.T) {
	for answersIn, want := range map[time.Duration]error{10 * time.Second: nil, time.Hour: context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := new(machine).retry(ctx, func(ctx context.Context) (net.Conn, error) {
				select {
				case <-time.After(answersIn):
				case <-ctx.Done():
				}
				return nil, ctx.Err()
			})
			if !errors.Is(err, want) {
				t.Errorf("a guest that answers in %s gave %v", answersIn, err)
			}
		})
	}
}
