package cloud

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	callTimeout = 30 * time.Second
	// urgentTimeout lets a start be retried every 30 s even when calls hang.
	urgentTimeout = 10 * time.Second
	// defaultHold is the pause after a throttled call that named no time.
	defaultHold = 2 * time.Second
	// maxHold bounds what a garbled Retry-After can cost.
	maxHold = time.Hour
	// Parallelism is how many VMs of one account are worked on at once.
	Parallelism = 16
	// maxPolls bounds the connections that one account's long polls hold.
	maxPolls = 64
)

// Observer is told of every call that was sent. The result is empty on success.
type Observer func(provider, operation string, result Kind)

// Caller paces and counts the calls of all drivers.
type Caller struct {
	// HTTP is the client that every SDK must use, for token exchanges too.
	HTTP *http.Client

	limit   rate.Limit
	observe Observer

	mu       sync.Mutex
	accounts map[[2]string]*Account
}

// NewCaller allows each account qps calls a second; zero is no limit. observe may be nil.
func NewCaller(qps float64, observe Observer) *Caller {
	c := &Caller{limit: rate.Inf, observe: observe, accounts: map[[2]string]*Account{}}
	if qps > 0 {
		c.limit = rate.Limit(qps)
	}
	c.HTTP = &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: Parallelism + maxPolls,
			IdleConnTimeout:     time.Minute,
			TLSHandshakeTimeout: urgentTimeout,
			// A dead connection must not swallow every later start call.
			HTTP2: &http.HTTP2Config{SendPingTimeout: urgentTimeout, PingTimeout: urgentTimeout / 2},
		},
		// A redirect would carry a credential to a host that nobody checked.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c
}

// Account returns the pacing state of a cloud account, which outlives rotated credentials.
func (c *Caller) Account(provider, id string) *Account {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]string{provider, id}
	if c.accounts[key] == nil {
		burst := 1
		if c.limit != rate.Inf {
			burst = max(1, int(c.limit))
		}
		c.accounts[key] = &Account{
			provider: provider,
			observe:  c.observe,
			limiter:  rate.NewLimiter(c.limit, burst),
			polls:    make(chan struct{}, maxPolls),
		}
	}
	return c.accounts[key]
}

// Account paces the calls that share one quota. A call returns an *Error or nil.
type Account struct {
	provider string
	observe  Observer
	limiter  *rate.Limiter
	polls    chan struct{}

	mu        sync.Mutex
	heldUntil time.Time
}

// Call waits for its turn and makes one call. While the cloud has asked for a
// pause it fails at once as Throttled, so that no worker sleeps.
func (a *Account) Call(ctx context.Context, operation string, call func(context.Context) error) error {
	if err := a.limiter.Wait(ctx); err != nil {
		return Errorf(Transient, "%s was not sent: %v", operation, err)
	}
	a.mu.Lock()
	hold := time.Until(a.heldUntil)
	a.mu.Unlock()
	if hold > 0 {
		return &Error{Kind: Throttled, Message: a.provider + " is throttling this account", RetryAfter: hold}
	}
	return a.send(ctx, callTimeout, operation, call)
}

// Poll is Call for a request that the cloud may hold open until an operation ends.
func (a *Account) Poll(ctx context.Context, operation string, call func(context.Context) error) error {
	select {
	case a.polls <- struct{}{}:
		defer func() { <-a.polls }()
		return a.Call(ctx, operation, call)
	case <-ctx.Done():
		return Errorf(Transient, "%s was not sent: %v", operation, ctx.Err())
	}
}

// Urgent makes a call at once, and lets the waiting ones pay for it.
func (a *Account) Urgent(ctx context.Context, operation string, call func(context.Context) error) error {
	if a.limiter.Tokens() > -Parallelism {
		a.limiter.Reserve()
	}
	return a.send(ctx, urgentTimeout, operation, call)
}

func (a *Account) send(ctx context.Context, timeout time.Duration, operation string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(ctx)
	kind := KindOf(err)
	if a.observe != nil {
		a.observe(a.provider, operation, kind)
	}
	if kind != Throttled {
		return err
	}
	hold := min(RetryAfter(err), maxHold)
	if hold <= 0 {
		hold = defaultHold
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if until := time.Now().Add(hold); until.After(a.heldUntil) {
		a.heldUntil = until
	}
	return &Error{Kind: Throttled, Message: err.Error(), RetryAfter: hold}
}
