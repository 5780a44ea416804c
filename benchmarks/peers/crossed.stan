data {
  int N;
  array[N] int i, j, y;
}
parameters {
  real mu;
  real<lower=0> tau, sigma;
  vector[20] a_z;
  vector[12] b_z;
}
transformed parameters {
  vector[20] a = tau * a_z;
  vector[12] b = sigma * b_z;
}
model {
  mu ~ normal(0, 3);
  tau ~ std_normal();
  sigma ~ std_normal();
  a_z ~ std_normal();
  b_z ~ std_normal();
  y ~ poisson_log(mu + a[i] + b[j]);
}
