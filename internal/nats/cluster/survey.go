package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
)

// answerTime is how long a node has to answer.
const answerTime = 10 * time.Second

// A report is what a server says of itself.
type report struct {
	ID          string    `json:"server_id"`
	Name        string    `json:"server_name"`
	Version     string    `json:"version"`
	Tags        []string  `json:"tags"`
	MaxPayload  int64     `json:"max_payload"`
	Peers       int       `json:"remotes"`
	TLS         bool      `json:"tls_required"`
	Certificate time.Time `json:"tls_cert_not_after"`
	JetStream   struct {
		Config *struct {
			SyncAlways bool `json:"sync_always"`
		} `json:"config"`
		Meta struct {
			Size int `json:"cluster_size"`
		} `json:"meta"`
	} `json:"jetstream"`
}

type envelope struct {
	Data  report `json:"data"`
	Error *struct {
		Description string `json:"description"`
	} `json:"error"`
}

// survey asks every server that a connection of the system account can reach.
func survey(ctx context.Context, conn *nats.Conn) (reports []report, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	answers, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // Closing the connection does the same.
	if err := conn.PublishRequest("$SYS.REQ.SERVER.PING.VARZ", answers.Subject, nil); err != nil {
		return nil, err
	}
	for len(reports) == 0 || len(reports) <= reports[0].Peers {
		msg, err := answers.NextMsgWithContext(ctx)
		if err != nil && len(reports) > 0 {
			break
		}
		var answer envelope
		if err == nil {
			err = json.Unmarshal(msg.Data, &answer)
		}
		if err != nil {
			return nil, err
		}
		reports = append(reports, answer.Data)
	}
	slices.SortFunc(reports, func(a, b report) int { return strings.Compare(a.Name, b.Name) })
	return reports, nil
}

// Reload has each node read its files again, and returns an error for each that is not then running the folder's
// accounts. A node that has reloaded closes the connections of revoked logins.
func (f *Folder) Reload(ctx context.Context, via broker.Remote) error {
	_, tag, err := f.accounts()
	if err != nil {
		return err
	}
	conn, err := via.Connect(broker.System, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	defer conn.Close()
	reports, err := survey(ctx, conn)
	if err != nil {
		return fmt.Errorf("asking the nodes: %w", err)
	}
	var faults []error
	for _, node := range reports {
		// The first reload makes a new account, and only the second connects its imports.
		err := reload(ctx, conn, node.ID)
		if err == nil {
			err = reload(ctx, conn, node.ID)
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s did not reload: %w", node.Name, err))
		}
	}
	if reports, err = survey(ctx, conn); err != nil {
		return fmt.Errorf("asking the nodes: %w", err)
	}
	for _, node := range f.Nodes {
		switch i := slices.IndexFunc(reports, func(r report) bool { return r.Name == node.Name }); {
		case i < 0:
			faults = append(faults, fmt.Errorf("%s does not answer, and may still admit revoked logins", node.Name))
		case !slices.Contains(reports[i].Tags, tag):
			faults = append(faults, fmt.Errorf("%s still has other accounts: copy accounts.conf from %s to it", node.Name, f.NodeDir(node)))
		}
	}
	return errors.Join(faults...)
}

func reload(ctx context.Context, conn *nats.Conn, id string) error {
	ctx, cancel := context.WithTimeout(ctx, 6*answerTime)
	defer cancel()
	msg, err := conn.RequestWithContext(ctx, "$SYS.REQ.SERVER."+id+".RELOAD", nil)
	if err != nil {
		return err
	}
	var answer envelope
	if err := json.Unmarshal(msg.Data, &answer); err != nil || answer.Error == nil {
		return err
	}
	if strings.Contains(answer.Error.Description, "AuthCallout") {
		return errors.New("NATS reads the settings for API keys only when it starts: restart this node once")
	}
	return errors.New(answer.Error.Description)
}
