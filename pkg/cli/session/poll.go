package session

import (
	"context"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Poll calls look, quickly at first, until it is done or fails or the context ends.
// Once the hub has answered, an outage is waited out.
func (s *Session) Poll(ctx context.Context, look func() (done bool, err error)) error {
	const first, longest = 50 * time.Millisecond, time.Second
	warned := false
	for pause := first; ; pause = min(pause*3/2, longest) {
		done, err := look()
		_, away := errors.AsType[*url.Error](err)
		away = away || apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err) || apierrors.IsTooManyRequests(err)
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case away && pause > first:
			if !warned {
				s.Warnf("waiting for the hub: %v", err)
			}
		case done || err != nil:
			return err
		}
		warned = away
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
