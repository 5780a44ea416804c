data {
  int N, centered;
  array[N] int i, j, y;
}
parameters {
  real mu;
  real<lower=0> tau, sigma;
  vector<multiplier=(centered ? 1 : tau)>[20] a;
  vector<multiplier=(centered ? 1 : sigma)>[12] b;
}
model {
  mu ~ normal(0, 3);
  tau ~ std_normal();
  sigma ~ std_normal();
  a ~ normal(0, tau);
  b ~ normal(0, sigma);
  y ~ poisson_log(mu + a[i] + b[j]);
}
