package pki

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/faultcsi/faultcsi/internal/names"
)

// secretResync is how soon a failed attempt to fill the Secret is repeated.
const secretResync = 2 * time.Second

// Follow keeps the keys equal to the Secret until ctx ends. It watches the API
// because a mounted Secret can lag by a minute.
func (k *Keys) Follow(ctx context.Context, client kubernetes.Interface) {
	watchSecret(ctx, client, 0, func(secret *corev1.Secret) error {
		if len(secret.Data) == 0 {
			return nil
		}
		return k.Set(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	})
}

// FillSecret puts new keys in the Secret whenever it is empty, until ctx ends.
func FillSecret(ctx context.Context, client kubernetes.Interface) {
	watchSecret(ctx, client, secretResync, func(secret *corev1.Secret) error {
		if len(secret.Data) > 0 {
			return nil
		}
		certPEM, keyPEM, err := GenerateKeys()
		if err != nil {
			return err
		}
		secret = secret.DeepCopy()
		secret.Data = map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM}
		_, err = client.CoreV1().Secrets(names.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

func watchSecret(ctx context.Context, client kubernetes.Interface, resync time.Duration, handle func(*corev1.Secret) error) {
	informer := coreinformers.NewFilteredSecretInformer(client, names.Namespace, resync, nil, func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", names.PeerKeysSecret).String()
	})
	changed := func(object any) {
		if err := handle(object.(*corev1.Secret)); err != nil {
			slog.Error("cannot set up the peer keys", "secret", names.PeerKeysSecret, "error", err)
		}
	}
	// Adding a handler fails only on an informer that has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    changed,
		UpdateFunc: func(_, object any) { changed(object) },
	})
	informer.RunWithContext(ctx)
}
