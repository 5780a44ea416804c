data {
  int N, centered, binary, heavy;
  array[binary * N] int successes, trials;
  vector[(1 - binary) * N] effect, se;
  vector[2] mu_prior;
  vector[1] sigma_prior;
}
parameters {
  real mu;
  real<lower=0> sigma;
  vector[N] z;
}
transformed parameters {
  vector[N] alpha = centered ? z : mu + sigma * z;
}
model {
  mu ~ normal(mu_prior[1], mu_prior[2]);
  if (heavy) sigma ~ cauchy(0, sigma_prior[1]);
  else sigma ~ normal(0, sigma_prior[1]);
  if (centered) z ~ normal(mu, sigma);
  else z ~ std_normal();
  if (binary) successes ~ binomial_logit(trials, alpha);
  else effect ~ normal(alpha, se);
}
